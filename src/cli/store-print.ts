import type { Listed, ListedJob, ListedMessage } from '../store/status/lists.js'
import { JOB_STATES, OUTBOX_COUNTS, type StoreStatus } from '../store/status/status.js'
import { clip, joinSections, oneLine, printable } from '../terminal/text.js'

const MAX_VALUE_COLUMNS = 200
const MAX_SHOWN_KEYS = 10
const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['m', 60_000],
  ['s', 1000],
] as const

/** Also escapes the control characters that `JSON.stringify` leaves and a terminal obeys. The value is unchanged. */
export function safeJson(value: unknown, indent?: number): string {
  const escaped = (character: string) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`
  return JSON.stringify(value, null, indent).replace(/[\x7f-\x9f\p{Bidi_Control}]/gu, escaped)
}

/** Formats an age in its two largest units, such as `3h12m`. */
function formatAge(ms: number): string {
  const index = UNITS.findIndex(([, size]) => ms >= size)
  const [large, small] = [UNITS[index], UNITS[index + 1]]
  if (!large) return '0s'
  const rest = small ? `${Math.floor((ms % large[1]) / small[1])}${small[0]}` : ''
  return `${Math.floor(ms / large[1])}${large[0]}${rest}`
}

function formatTime(time: Date | undefined): string | undefined {
  if (!time) return undefined
  const age = Date.now() - time.getTime()
  return `${time.toISOString()} (${age < 0 ? `in ${formatAge(-age)}` : `${formatAge(age)} ago`})`
}

/** Aligns the first `textColumns` columns to the left, and the other columns to the right. */
function table(rows: string[][], textColumns: number): string[] {
  const widths = (rows[0] ?? []).map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0)))
  const pad = (cell: string, column: number) => cell[column < textColumns ? 'padEnd' : 'padStart'](widths[column] ?? 0)
  return rows.map((row) => row.map(pad).join('  ').trimEnd())
}

function counted<Name extends string>(counts: Record<NoInfer<Name>, number> & { capped: Name[] }, name: NoInfer<Name>) {
  return `${counts[name]}${counts.capped.includes(name) ? '+' : ''}`
}

export function statusText({ at, jobs, unlisted, outbox }: StoreStatus): string {
  const age = (ms: number | undefined) => (ms === undefined ? '-' : formatAge(ms))
  const jobRows = jobs.map((each) => [
    oneLine(each.name),
    ...JOB_STATES.map((state) => counted(each, state)),
    age(each.oldestDueMs),
  ])
  const keys = outbox.blocked.slice(0, MAX_SHOWN_KEYS)
  const keyRows = keys.map(({ key, topic, state, id }) => [key, topic, state, id].map(oneLine))
  const [depth, failing, parked, blockedKeys] = OUTBOX_COUNTS.map((name) => counted(outbox, name))
  const isCapped = [...jobs, outbox].some(({ capped }) => capped.length > 0)
  return joinSections([
    [`Store at ${at.toISOString()}`],
    jobs.length > 0 ? table([['job', ...JOB_STATES, 'oldest due'], ...jobRows], 1) : ['No jobs.'],
    [
      `Outbox: ${depth} unsent, ${failing} failing, ${parked} parked. Oldest: ${age(outbox.oldestMs)}. Blocked keys: ${blockedKeys}.`,
    ],
    keys.length > 0 ? table([['blocked key', 'topic', 'state', 'message'], ...keyRows], 4) : [],
    outbox.blockedKeys > keys.length ? ['For the other keys: lameduck store messages --state parked,failing'] : [],
    [
      ...(isCapped ? ['A + means "at least": counting stopped at a cap.'] : []),
      ...(unlisted.length > 0 ? [`A name may be missing if all its jobs are ${unlisted.join(' or ')}.`] : []),
    ],
  ])
}

const shortJson = (value: unknown) => (value === undefined ? undefined : clip(safeJson(value), MAX_VALUE_COLUMNS))

/** A stack starts with its error's message, unless the message was changed later or the stack was cut short. */
function errorFields({ error }: ListedJob | ListedMessage) {
  const { message = '', stack, at } = error ?? {}
  const text = stack?.includes(message) ? stack : [message, stack ?? []].flat().join('\n')
  return { failed: formatTime(at), error: error && text }
}

/** Every line of a field is indented, so that no user's text can pass for the heading of another entry. */
function entry(heading: string[], fields: Record<string, string | undefined>): string[] {
  const lines = Object.entries(fields).flatMap(([label, text]) =>
    (text === undefined ? [] : printable(text).split('\n')).map(
      (line, index) => `  ${(index === 0 ? label : '').padEnd(10)}${line}`,
    ),
  )
  return [heading.map(oneLine).join('  '), ...lines]
}

export function jobLines(job: ListedJob): string[] {
  return entry([job.id, job.state, job.name], {
    created: formatTime(job.createdAt),
    [job.state === 'running' ? 'lease end' : 'due']: formatTime(job.dueAt),
    expires: formatTime(job.expiresAt),
    attempts: String(job.attempts),
    input: shortJson(job.input),
    progress: shortJson(job.progress),
    result: shortJson(job.result),
    ...errorFields(job),
  })
}

export function messageLines(message: ListedMessage): string[] {
  return entry([message.id, message.state, message.topic], {
    key: message.key,
    created: formatTime(message.createdAt),
    retry: formatTime(message.retryAt),
    attempts: String(message.attempts),
    payload: shortJson(message.payload),
    ...errorFields(message),
  })
}

export function listText<Item>({ items, next }: Listed<Item>, linesOf: (item: Item) => string[]): string {
  if (items.length === 0) return 'Nothing matches.'
  return joinSections([
    ...items.map(linesOf),
    next === undefined ? [] : [`There are more. Add --after ${oneLine(next)}`],
  ])
}
