import os


def is_prod_env():
    return os.environ.get("TEAM_ENVIRONMENT") == "production"
