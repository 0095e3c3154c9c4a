"""Finding room for the ranks that wait. Start reading at `offers.Offers.answer`."""
