"""The built-in ops. Outside this folder, only reports/ branches on an op's name or class."""
