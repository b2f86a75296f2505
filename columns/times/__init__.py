"""From dates, epoch times and time zones to seconds since 1970."""
