"""The magics: flags in, a record out."""
