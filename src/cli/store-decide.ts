import { plural } from '../common/text.js'
import { SOURCE } from '../store/status/calls.js'
import { listIds } from '../store/status/lists.js'
import type { OpenStore } from './store-connect.js'
import type { Decision } from './store-flags.js'
import { safeJson } from './store-print.js'
import { COULD_NOT_RUN } from './usage.js'

const IDS_PER_PAGE = 10_000
const CALLS = {
  jobs: { retry: 'retryJob', discard: 'discardJob' },
  messages: { retry: 'retryMessage', discard: 'discardMessage' },
} as const
const DONE = { retry: 'Retried', discard: 'Discarded' }

async function matchingIds(
  store: OpenStore,
  { subject, filter, limit = Infinity, after }: Decision,
): Promise<string[]> {
  const ids: string[] = []
  do {
    const page = { limit: Math.min(IDS_PER_PAGE, limit - ids.length), after }
    const { items, next } = await listIds(store[SOURCE], subject, filter, page)
    ids.push(...items)
    after = next
  } while (after !== undefined && ids.length < limit)
  return ids
}

/**
 * Retries or discards the matching jobs or messages, and resolves to the exit code. The ids are listed first, so each
 * one is acted on once, and whatever fails in the meantime is left alone.
 */
export async function decide(store: OpenStore, decision: Decision, json: boolean): Promise<number> {
  const { action, subject, filter, yes } = decision
  const ids = await matchingIds(store, decision)
  const matched = new Set(ids)
  const skipped = filter.ids?.filter((id) => !matched.has(id)) ?? []
  const kind = `${filter.states?.join(' or ')} ${subject === 'jobs' ? 'job' : 'message'}`
  const say = (line: string) => (json ? console.error(line) : console.log(line))
  const isSingle = filter.ids?.length === 1
  const needsYes = !isSingle && !yes && ids.length > 0
  if (!isSingle) say(`Found ${plural(ids.length, kind)}.`)

  let changed = 0
  try {
    for (const id of needsYes ? [] : ids) {
      if (await store[CALLS[subject][action]](id)) changed++
      else skipped.push(id)
    }
  } finally {
    // If the database fails halfway, the operator still learns how far it got.
    for (const id of skipped) say(`Skipped ${id}: it is not a ${kind}, or does not match.`)
    if (needsYes) say(`Nothing was changed. Add --yes to ${action} ${ids.length === 1 ? 'it' : 'them'}.`)
    else say(`${DONE[action]} ${plural(changed, kind)}.`)
    if (subject === 'messages' && changed > 0) say('This takes effect when a relay next runs.')
    if (json) console.log(safeJson({ matched: ids.length, changed, skipped }, 2))
  }
  if (needsYes) return COULD_NOT_RUN
  return skipped.length > 0 ? 1 : 0
}
