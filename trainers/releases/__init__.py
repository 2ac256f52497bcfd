"""What the trainer hands to serving, and the gate that decides when."""
