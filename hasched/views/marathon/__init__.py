"""Records in, the documents of Marathon's API out."""
