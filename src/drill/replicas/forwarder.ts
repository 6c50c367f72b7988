import type { DrillTimeline, RequestFacts } from '../timeline.js'

/** A forwarder that finds nothing listening drops the connection sooner than this. slirp4netns takes 200 ms. */
const MAX_REFUSAL_MS = 500
/** An exit is seen a little after the connections that it cuts. */
const EXIT_SEEN_WITHIN_MS = 50

/**
 * Turns the resets that a port forwarder caused back into refusals. An engine's forwarder accepts every connection, and
 * drops it if the container refuses, which looks like a service that hangs up. But a closed port stays closed. So the
 * port counts as closed from the first quick drop of a new connection that follows both the signal and the last
 * answered new connection. From then on, every dropped new connection is a refusal.
 */
export function restoreRefusals({
  replicas,
  requests,
}: Pick<DrillTimeline, 'replicas' | 'requests'>): Iterable<RequestFacts> {
  const isDropped = ({ ending, reused }: RequestFacts) => ending === 'reset' && !reused
  const lastOpen = new Map(replicas.map(({ id, at }) => [id, at.signalled ?? at.crashed ?? Infinity]))
  const lastOpenOf = (replica: number) => lastOpen.get(replica) ?? Infinity
  for (const { replica, reused, status, sentAt } of requests) {
    if (!reused && status > 0 && sentAt > lastOpenOf(replica)) lastOpen.set(replica, sentAt)
  }

  const exits = new Map(replicas.map(({ id, at }) => [id, at.killed ?? at.crashed ?? at.exited ?? Infinity]))
  const closed = new Map<number, number>()
  const closedAt = (replica: number) => closed.get(replica) ?? Infinity
  for (const request of requests) {
    const { replica, sentAt, endedAt } = request
    const isRefusal = isDropped(request) && sentAt > lastOpenOf(replica) && endedAt - sentAt <= MAX_REFUSAL_MS
    const exit = exits.get(replica) ?? Infinity
    const cutByExit = sentAt < exit && endedAt > exit - EXIT_SEEN_WITHIN_MS
    if (isRefusal && !cutByExit && sentAt < closedAt(replica)) closed.set(replica, sentAt)
  }

  return {
    *[Symbol.iterator]() {
      for (const request of requests) {
        yield isDropped(request) && request.sentAt >= closedAt(request.replica)
          ? { ...request, ending: 'refused' }
          : request
      }
    },
  }
}
