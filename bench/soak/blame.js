const overlap = (a, b) => a.began <= b.ended && b.began <= a.ended

/** The replicas that can have got an attempt: those that held its slot at some time while it was open. */
export function receiversOf(attempt, replicas) {
  return replicas.filter((replica) => replica.slot === attempt.slot && overlap(replica, attempt))
}

/**
 * The cause of a failed attempt. A kill or the outage needs evidence; any doubt counts against the graceful stops.
 * HAProxy's termination state begins with S when the server refused or broke the connection, and is -- when it answered.
 */
export function blame(attempt, replicas, outage) {
  const receivers = receiversOf(attempt, replicas)
  const had = (signal) => (replica) => replica.signal === signal && replica.signalled <= attempt.ended
  if (receivers.length === 0 || receivers.some(had('SIGTERM'))) return 'graceful'
  if (attempt.termination.startsWith('S') && receivers.every(had('SIGKILL'))) return 'kill'
  if (attempt.termination === '--' && attempt.outcome === 503 && overlap(attempt, outage)) return 'database'
  return 'graceful'
}
