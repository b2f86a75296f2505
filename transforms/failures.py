"""Reads TensorFlow's long error messages."""


def cause_of(error: Exception) -> str:
    """The line of a TensorFlow error that says what went wrong."""
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines()]
    noise = ("Graph execution", "Detected at", "File ", "[[", "<stack", "0 ", "2 root")
    causes = [line for line in lines if line and not line.startswith(noise)]
    return (causes[-1] if causes else "no reason given").rpartition("}} ")[2].rstrip(".")
