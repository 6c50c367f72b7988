import { setTimeout as sleep } from 'node:timers/promises'
import { CannotRun } from './errors.js'
import type { Ids } from './ids.js'
import type { DrillPlan } from './plan.js'
import { runShell } from './shell.js'
import type { DrillClock, EffectsFacts, IdList } from './timeline.js'

const POLL_MS = 300
const COMMAND_TIMEOUT_MS = 120_000
/** A failed command is run again, since its database may be locked only for a moment. */
const MAX_TRIES = 3
const SETTLE_MS = 3000
/**
 * The wait is longer while effects are missing, since their work may be waiting for a dead worker's lease to run out.
 */
const SETTLE_WITH_MISSING_MS = 20_000
/** The wait has a limit, since effects that keep multiplying never settle. */
const MAX_WAIT_MS = 600_000
const MAX_EXAMPLES = 5

interface Listing {
  command: string
  /** How often each id was printed, indexed by the id's serial number. */
  counts: Uint32Array
  foreignLines: number
}

/** Runs the effects commands until their output has stopped changing, and compares the output with the issued ids. */
export async function settleEffects(
  plan: DrillPlan,
  ids: Ids,
  clock: DrillClock,
  signal: AbortSignal,
): Promise<EffectsFacts> {
  const began = clock()
  let previous: Listing[] = []
  let settledAt = began
  for (;;) {
    const watchedUntil = clock()
    const listings: Listing[] = []
    for (const command of plan.effects) listings.push(await list(command, plan, ids, signal))
    if (listings.some(({ counts }, index) => !sameCounts(counts, previous[index]?.counts))) settledAt = clock()
    previous = listings
    const facts = { ...compare(listings, ids), settledAt, watchedUntil }
    const quietFor = plan.settle ?? (facts.lost > 0 ? SETTLE_WITH_MISSING_MS : SETTLE_MS)
    if (clock() - settledAt >= quietFor || clock() - began >= MAX_WAIT_MS + quietFor) return facts
    await sleep(POLL_MS, undefined, { signal })
  }
}

async function list(command: string, plan: DrillPlan, ids: Ids, signal: AbortSignal): Promise<Listing> {
  for (let tries = 1; ; tries++) {
    const listing = { command, counts: new Uint32Array(ids.issued), foreignLines: 0 }
    const onLine = (line: string) => {
      const serial = ids.serialIn(line)
      if (serial !== undefined) listing.counts[serial] = (listing.counts[serial] ?? 0) + 1
      else if (line.trim()) listing.foreignLines++
    }
    const { problem, output } = await runShell(command, plan, { timeout: COMMAND_TIMEOUT_MS, signal, onLine })
    if (!problem) return listing
    if (tries === MAX_TRIES) {
      throw new CannotRun(`The effects command ${problem}. It must print one id a line and exit 0: ${command}`, output)
    }
    await sleep(POLL_MS, undefined, { signal })
  }
}

function sameCounts(now: Uint32Array, before: Uint32Array | undefined): boolean {
  return before !== undefined && now.every((count, serial) => count === before[serial])
}

function compare(listings: Listing[], ids: Ids): Omit<EffectsFacts, 'settledAt' | 'watchedUntil'> {
  const where = (test: (serial: number) => boolean): IdList => {
    const examples: string[] = []
    let count = 0
    for (let serial = 0; serial < ids.issued; serial++) {
      if (test(serial) && ++count <= MAX_EXAMPLES) examples.push(ids.text(serial))
    }
    return { count, examples }
  }
  const isLost = ({ counts }: Listing, serial: number) => counts[serial] === 0 && ids.isAcknowledged(serial)
  const isDuplicated = ({ counts }: Listing, serial: number) => (counts[serial] ?? 0) > 1
  return {
    acknowledged: where((serial) => ids.isAcknowledged(serial)).count,
    lost: where((serial) => listings.some((listing) => isLost(listing, serial))).count,
    duplicated: where((serial) => listings.some((listing) => isDuplicated(listing, serial))).count,
    commands: listings.map((listing) => ({
      command: listing.command,
      present: where((serial) => listing.counts[serial] !== 0).count,
      foreignLines: listing.foreignLines,
      lost: where((serial) => isLost(listing, serial)),
      duplicated: where((serial) => isDuplicated(listing, serial)),
    })),
  }
}
