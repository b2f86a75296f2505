"""JSON: a row per line, an array of rows, or a table as pandas lays it out."""
