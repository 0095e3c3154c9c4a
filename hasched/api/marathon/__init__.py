"""Marathon's API, `/v2`: a second wording of the same commands and records."""
