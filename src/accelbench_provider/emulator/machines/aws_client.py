"""A fake `aws` for boot scripts. It has two commands, built on botocore like the real one."""

from __future__ import annotations

import base64
import sys

from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import get_session


def main(arguments: list[str]) -> int:
    try:
        match arguments:
            case ["s3", "cp", "-", url] if url.startswith("s3://"):
                bucket, _, key = url.removeprefix("s3://").partition("/")
                s3 = get_session().create_client("s3")
                s3.put_object(Bucket=bucket, Key=key, Body=sys.stdin.buffer.read())
            case ["ecr", "get-login-password", "--region", region]:
                granted = get_session().create_client("ecr", region).get_authorization_token()
                login = base64.b64decode(granted["authorizationData"][0]["authorizationToken"])
                print(login.decode().partition(":")[2])
            case _:
                print(f"aws: the emulator has no `{' '.join(arguments)}`.", file=sys.stderr)
                return 252
    except (BotoCoreError, ClientError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
