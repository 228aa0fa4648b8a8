"""The checks that `accelbench doctor` runs against Google Cloud. They create nothing."""
