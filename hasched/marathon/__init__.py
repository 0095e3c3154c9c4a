"""Turns Marathon's apps into jobs. Each field is carried, has no effect, or gets a remark."""
