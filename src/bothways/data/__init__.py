"""Labels, records, targets and row statuses, from the forms in which programs and files hold them."""
