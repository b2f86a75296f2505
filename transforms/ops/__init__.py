"""The built-in ops. Nothing outside this folder branches on an op's name or class."""
