"""What turns a loss into an update: plain torch, or DeepSpeed ZeRO."""
