"""Converts Marathon's apps into jobs, with a remark for each field that does not carry over."""
