"""From pieces to shards: which rows go where, the rounds of a shuffle, and the copying."""
