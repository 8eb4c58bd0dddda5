"""Row batches, datasets and their schemas, and the backends that execute a pass over them."""
