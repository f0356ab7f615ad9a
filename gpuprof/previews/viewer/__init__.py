"""`Viewer`: `feed` turns a loop's arrays into previews, and `painter` turns those into frames.

The `scene` joins the two, and the `widget` shows it. `settings` has its options, `limits` its
colour scale and `recent` its last frames. `pointer` maps a point on the picture to the array.

In the browser, `film.js` keeps and decodes the frames, and `viewer.js` draws and steers them.
"""
