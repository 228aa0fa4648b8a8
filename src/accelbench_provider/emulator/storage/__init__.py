"""Cloud Storage and S3, over plain files."""
