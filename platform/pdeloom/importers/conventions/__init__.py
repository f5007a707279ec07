"""What the names and attributes of ocean and weather files mean, applied before they are read."""
