export const overlap = (a, b) => a.began <= b.ended && b.began <= a.ended

/** The replicas that can have got an attempt: those that held its slot at some time while it was open. */
export function receiversOf(attempt, replicas) {
  return replicas.filter((replica) => replica.slot === attempt.slot && overlap(replica, attempt))
}

/**
 * The cause of a failed attempt. A kill or the outage needs evidence; any doubt counts against the graceful stops.
 * HAProxy's termination state begins with S when the server refused or broke the connection, and is -- when it answered.
 */
export function blame(attempt, replicas, outage) {
  const { termination, outcome, text } = attempt
  const receivers = receiversOf(attempt, replicas)
  const killed = ({ signal, signalled }) => signal === 'SIGKILL' && signalled <= attempt.ended
  if (receivers.length > 0 && termination.startsWith('S') && receivers.every(killed)) return 'kill'
  // Only a route that ran and met the outage says this. The 503 with which a stop turns a request away does not.
  const metOutage = termination === '--' && outcome === 503 && text.includes('The database is unavailable')
  return metOutage && overlap(attempt, outage) ? 'database' : 'graceful'
}
