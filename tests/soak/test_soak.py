"""`make soak`: one controller process, until its tables are full and then under random faults."""

import os
import random
import statistics
import time

from tests.support.chaos import Chaos

MINUTES = int(os.environ.get("SOAK_MINUTES", "10"))
SEED = int(os.environ.get("SOAK_SEED") or random.randrange(10**6))
# Each broken card takes one of the 4,096 entries for Events, and two of the 8,192 shared values.
# Random faults alone would need hours to fill those tables, which would look like a leak.
BATCHES, NODES_IN_A_BATCH, CARDS_IN_A_NODE = 30, 10, 16


async def test_memory_levels_off_and_nothing_is_lost(cluster, proxy):
    async def resident():
        [size] = (await chaos.controller.metrics("process_resident_memory_bytes")).values()
        return round(size / 2**20, 1)

    chaos, filling, mebibytes, steps = Chaos(cluster, proxy, SEED, kills=False), [], [], 0
    await chaos.begin(nodes=10)
    for _ in range(BATCHES):
        await chaos.come_and_go(NODES_IN_A_BATCH, CARDS_IN_A_NODE)
        filling.append(await resident())
    print(f"MiB after each batch of broken cards: {filling}")

    for _ in range(MINUTES):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            await chaos.step()
            steps += 1
        await chaos.restore_etcd()
        await chaos.settled()
        await chaos.forget_the_retired()
        mebibytes.append(await resident())
        print(f"SOAK_SEED={SEED}: {steps} faults; MiB after each minute: {mebibytes}")

    await chaos.end()
    # Single readings wander by more than the limit, in both directions.
    third = max(1, MINUTES // 3)
    assert statistics.median(mebibytes[-third:]) <= 1.02 * max(filling + mebibytes[:third])
