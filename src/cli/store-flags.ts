import { parseDuration } from '../common/duration.js'
import { DEFAULT_PREFIX } from '../store/schema.js'
import { type Filter, type ListSubject, MESSAGE_STATES } from '../store/status/lists.js'
import { JOB_STATES } from '../store/status/status.js'
import type { StoreAddress } from './store-connect.js'
import { parseFlags, usageError } from './usage.js'

const DEFAULT_VARIABLE = 'DATABASE_URL'
export const DEFAULT_PAGE_SIZE = 20

export const HELP = `Usage: lameduck store status                          Count the jobs and the outbox
       lameduck store jobs|messages [id...]           List them, the oldest first
       lameduck store retry jobs|messages [id...]     Retry dead jobs, or parked and failing messages
       lameduck store discard jobs|messages [id...]   Delete those for good

Run it in your service's folder: it uses the project's database driver. It never creates or migrates a store.

The store:
  --db <url|file>   A PostgreSQL URL or an SQLite file
  --db-env <name>   The variable that holds one (default: ${DEFAULT_VARIABLE})
  --prefix <text>   Of the tables' names (default: ${DEFAULT_PREFIX})
  --schema <name>   The PostgreSQL schema, if the service names one

Filters:
  --state <a,b>     Jobs: ${JOB_STATES.join(', ')}
                    Messages: ${MESSAGE_STATES.join(', ')}
  --name <text>     A job's name
  --topic <text>    A message's topic
  --key <text>      A message's key
  --error <text>    The last error's message contains this
  --since <time>    Created then or later: an age such as 2h, or a time such as 2026-01-31T03:00Z
  --until <time>    Created before then
  --limit <count>   At most this many (default: ${DEFAULT_PAGE_SIZE} in a list, and all for retry and discard)
  --after <place>   Go on where the last page ended

Options:
  --yes             Retry or discard for real. Without it, anything but a single id is only counted
  --json            Print JSON, with values in full
  -h, --help        Show this help

Exit code: 0 if it was done, 1 if a job or message could not be retried or discarded, 2 on an error or with no --yes.`

const TEXT = { type: 'string' } as const
const SWITCH = { type: 'boolean' } as const
const COMMON = { db: TEXT, 'db-env': TEXT, prefix: TEXT, schema: TEXT, json: SWITCH }
const FILTERS = { state: TEXT, error: TEXT, since: TEXT, until: TEXT, limit: TEXT, after: TEXT }
const OWN_FILTERS = { jobs: { name: TEXT }, messages: { topic: TEXT, key: TEXT } }
const ALL = { ...COMMON, ...FILTERS, ...OWN_FILTERS.jobs, ...OWN_FILTERS.messages, yes: SWITCH }

const ID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/
const TIME_WITH_ZONE = /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)$/
const STATES = { jobs: JOB_STATES, messages: MESSAGE_STATES }
const FAILED_STATES = { jobs: ['dead'], messages: ['parked', 'failing'] }

interface Selection {
  subject: ListSubject
  filter: Filter
  limit: number | undefined
  after: string | undefined
}

export interface Decision extends Selection {
  action: 'retry' | 'discard'
  yes: boolean
}

export type StoreRequest = { address: StoreAddress; json: boolean } & (
  | { action: 'status' }
  | ({ action: 'list' } & Selection)
  | Decision
)

const refuse = (problem: string) => usageError(`${problem} See "lameduck store --help".`)
const isSubject = (word: string | undefined) => word === 'jobs' || word === 'messages'

/** Returns undefined for --help. No error repeats a positional argument, which may be a URL in the wrong place. */
export function readStoreRequest(args: string[]): StoreRequest | undefined {
  const options = { ...ALL, help: { type: 'boolean', short: 'h' } } as const
  const { values, positionals, tokens } = parseFlags('lameduck store', {
    args,
    options,
    allowPositionals: true,
    tokens: true,
  })
  if (values.help) return undefined
  const flags = tokens.flatMap((token) => (token.kind === 'option' ? [token.name] : []))
  // An ignored filter would widen what is discarded, and so would one that an unset shell variable left empty.
  function allowOnly(command: string, allowed: object): void {
    for (const [index, flag] of flags.entries()) {
      if (!(flag in allowed)) throw refuse(`"${command}" takes no --${flag}.`)
      if (flags.indexOf(flag) < index) throw refuse(`--${flag} is given twice.`)
      if (values[flag as keyof typeof values] === '') throw refuse(`--${flag} is empty.`)
    }
  }
  const common = () => ({ address: addressOf(values), json: values.json === true })

  const [command, ...rest] = positionals
  if (command === 'status') {
    allowOnly(command, COMMON)
    if (rest.length > 0) throw refuse('"status" takes no argument. Give the database with --db.')
    return { action: command, ...common() }
  }
  if (isSubject(command)) {
    allowOnly(command, { ...COMMON, ...FILTERS, ...OWN_FILTERS[command] })
    return { action: 'list', ...selectionOf(command, rest, values, STATES[command]), ...common() }
  }
  if (command !== 'retry' && command !== 'discard')
    throw refuse('Name one of status, jobs, messages, retry and discard.')
  const [subject, ...ids] = rest
  if (!isSubject(subject)) throw refuse(`Write "${command} jobs" or "${command} messages", and then any ids.`)
  allowOnly(`${command} ${subject}`, { ...COMMON, ...FILTERS, ...OWN_FILTERS[subject], yes: SWITCH })
  const selection = selectionOf(subject, ids, values, FAILED_STATES[subject])
  // Otherwise an empty list of ids in a script would select everything.
  if (Object.values(selection.filter).every((value) => value === undefined)) {
    throw refuse(`Give ids or a filter. To select all, give --state ${FAILED_STATES[subject]}.`)
  }
  selection.filter.states ??= FAILED_STATES[subject]
  return { action: command, ...selection, yes: values.yes === true, ...common() }
}

type TextFlags = { [Flag in Exclude<keyof typeof ALL, 'json' | 'yes'>]?: string | undefined }

function addressOf({ db, 'db-env': variable, prefix = DEFAULT_PREFIX, schema }: TextFlags): StoreAddress {
  if (db !== undefined && variable !== undefined) throw refuse('Give --db or --db-env, not both.')
  if (db !== undefined) return { location: db, origin: '--db', prefix, schema }
  const name = variable ?? DEFAULT_VARIABLE
  if (!/^\w+$/.test(name)) throw refuse("--db-env takes a variable's name, with no $ before it.")
  const location = process.env[name]?.trim()
  if (!location) throw refuse(`${name} is not set. Set it to a PostgreSQL URL or an SQLite file, or give --db.`)
  return { location, origin: name, prefix, schema }
}

function selectionOf(subject: ListSubject, ids: string[], flags: TextFlags, known: readonly string[]): Selection {
  const { state, name, topic, key, error, since, until, limit, after } = flags
  if (!ids.every((id) => ID.test(id))) throw refuse('An argument is not an id. Ids are UUIDs, as the lists print them.')
  const states = state?.split(',')
  if (states?.some((each) => !known.includes(each))) throw refuse(`--state takes ${known.join(', ')} here.`)
  if (limit !== undefined && !/^[1-9]\d{0,8}$/.test(limit)) throw refuse('--limit takes a whole number of 1 or more.')
  if (after !== undefined && !(subject === 'jobs' ? ID : /^\d{1,18}$/).test(after)) {
    throw refuse(`--after takes what a page of ${subject} printed at its end.`)
  }
  const times = { since: timeOf('--since', since), until: timeOf('--until', until) }
  const filter = { ids: ids.length > 0 ? [...new Set(ids)] : undefined, states, name, topic, key, error, ...times }
  return { subject, filter, limit: limit === undefined ? undefined : Number(limit), after }
}

/** A time with no zone is refused, because the lists print UTC and the machine may be in another zone. */
function timeOf(flag: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined
  if (/^[\d.]+ ?[a-z]/.test(text)) return Date.now() - parseDuration(text, flag)
  const time = TIME_WITH_ZONE.test(text) ? Date.parse(text) : Number.NaN
  if (Number.isNaN(time)) throw refuse(`${flag} takes an age such as 2h, or a time and zone such as 2026-01-31T03:00Z.`)
  return time
}
