"""`stpnt serve`: runs and TensorBoard, behind a password and an emailed code."""
