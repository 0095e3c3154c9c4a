"""Resources and attributes: parsing, arithmetic and reservations."""
