"""Reading, quantising and describing the checkpoints that talus is tested on."""
