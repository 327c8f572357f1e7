"""The Hugging Face ecosystem: exporting a run, and scoring a pretrained model."""
