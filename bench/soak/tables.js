import { atLeast, exactly } from '../support/table.js'
import { blame, overlap, receiversOf } from './blame.js'

const CAUSES = { graceful: 'a graceful stop, or unexplained', kill: 'a SIGKILL', database: 'the database outage' }
const BLAME =
  "A failure is a kill's if HAProxy logged a broken or refused connection to a killed replica, and the database's if " +
  "a route answered 503 during the outage and named the database. Any other counts as a graceful stop's. Outcomes are " +
  "a status and HAProxy's termination state: SC is refused, SH is cut before the answer, SD is cut during it."

const isGraceful = ({ signal }) => signal === 'SIGTERM'
const stopsDuring = (outage) => (replica) => overlap({ began: replica.signalled, ended: replica.ended }, outage)

export function requestTable({ attempts, replicas, outages }, story) {
  const failed = attempts.filter(({ ok }) => !ok)
  const rows = Object.entries(CAUSES).map(([cause, label]) => {
    const blamed = failed.filter((attempt) => blame(attempt, replicas, outages.database) === cause)
    const outcomes = summarise(blamed.map(({ outcome, termination }) => `${outcome} ${termination}`))
    return { label, value: blamed.length, target: cause === 'graceful' ? exactly(0) : undefined, details: { outcomes } }
  })
  const title = `Failures among ${attempts.length} attempts (${summarise(attempts.map(({ kind }) => kind))}), by cause`
  return { title, unit: 'failed', rows, notes: [story, BLAME] }
}

export function stopTable({ stopped, outages }) {
  const graceful = stopped.filter(isGraceful)
  const unclean = graceful.filter(({ exit }) => exit !== 0)
  // A stop that cannot hand back its job or acknowledge its messages says so with exit code 1. It must still end in time.
  const inOutage = (replica) => Object.values(outages).some((outage) => stopsDuring(outage)(replica))
  const wrong = unclean.filter((replica) => replica.exit !== 1 || !inOutage(replica))
  const excused = unclean.filter((replica) => !wrong.includes(replica))
  const rows = [
    { label: 'SIGKILLs', value: stopped.length - graceful.length },
    { label: 'graceful stops', value: graceful.length },
    { label: 'graceful stops that exited 1 during an outage', value: excused.length },
    { label: 'other graceful stops that did not exit 0', value: wrong.length, target: exactly(0) },
  ]
  const notes = [
    ...excused.map(({ output }) => `A stop during an outage reported ${/"failed":\[.*?\]/.exec(output)}`),
    ...wrong.slice(0, 3).map(({ exit, output }) => `A replica that ended with ${exit} wrote:\n${output.slice(-4000)}`),
  ]
  return { title: 'Stops under load', unit: 'count', rows, notes }
}

export async function effectTable(effects, { references, exportIds }) {
  const tallies = {
    orders: await effects.tally('orders', references),
    mails: await effects.tally('mails', references),
    'finished exports': await effects.tallyExports(exportIds),
    'lines of exports': await effects.tallyExportLines(),
  }
  const rows = Object.entries(tallies).map(([label, details]) => {
    return { label, value: details.lost + details.doubled, target: exactly(0), details }
  })
  rows.push({ label: 'events left in the outbox or the queue', value: await effects.waiting(), target: exactly(0) })
  const title = `Effects of ${references.length} accepted orders and ${exportIds.length} accepted exports`
  const note =
    'No constraint keeps out a second order or mail. A second copy of a line would keep its export from finishing.'
  return { title, unit: 'wrong', rows, notes: [note] }
}

/** A run in which one of these never happened has not tested it, and fails. */
export function coverageTable({ attempts, replicas, stopped, outages, repeats }) {
  const graceful = stopped.filter(isGraceful)
  const count = (matches) => attempts.filter(matches).length
  const cause = (attempt) => (attempt.ok ? undefined : blame(attempt, replicas, outages.database))
  const sigterms = (attempt) => receiversOf(attempt, graceful).map(({ signalled }) => signalled)
  const sentAfterSigterm = (attempt) => sigterms(attempt).some((time) => time <= attempt.began)
  const openAtSigterm = (attempt) => sigterms(attempt).some((time) => attempt.began < time && time < attempt.ended)
  const counts = {
    'orders replayed after a kill': count(({ replayed, previous }) => replayed && cause(attempts[previous]) === 'kill'),
    'messages that came again and were skipped, before the outages': repeats.redelivered,
    'exports resumed after a kill or an error, before the outages': repeats.resumedAfterKill,
    'exports resumed after a graceful stop, before the outages': repeats.resumedAfterStop,
    'requests sent after a SIGTERM, and accepted': count((each) => each.ok && sentAfterSigterm(each)),
    'streams open at a SIGTERM that ended cleanly': count(
      (each) => each.kind === 'stream' && each.ok && openAtSigterm(each),
    ),
    "database's 503s from a replica that was stopping": count(
      (each) => cause(each) === 'database' && sentAfterSigterm(each),
    ),
  }
  for (const outage of Object.values(outages)) {
    counts[`graceful stops during the ${outage.name}'s outage`] = graceful.filter(stopsDuring(outage)).length
    counts[`mails in the second before the ${outage.name}'s outage`] = outage.mailsBefore
  }
  const rows = Object.entries(counts).map(([label, value]) => ({ label, value, target: atLeast(1) }))
  return { title: 'What the run put to the test', unit: 'count', rows }
}

function summarise(names) {
  return [...new Set(names)].map((name) => `${name}: ${names.filter((other) => other === name).length}`).join(', ')
}
