"""What each colour means, everywhere. They are Okabe and Ito's, safe for colour-blind readers."""

GPU = "#0072b2"
HOST = "#e69f00"
REST = "#9e9e9e"
