"""second_process.py CONFIG DESCRIPTOR COMMAND stop|disconnect: as another of Gym's servers."""

import asyncio
import json
import sys

from nemo_gym.sandbox import AsyncSandbox, create_provider


async def main(config, descriptor, command, ending):
    provider = create_provider(json.loads(config))
    sandbox = await AsyncSandbox.connect(json.loads(descriptor), provider=provider)
    print((await sandbox.exec(command)).stdout, end="")
    await getattr(sandbox, ending)()


asyncio.run(main(*sys.argv[1:]))
