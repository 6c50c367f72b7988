export const PHASES = ['announce', 'drain', 'finish', 'flush', 'close', 'exit'] as const

/** A phase of the stop. The phases run in the order announce, drain, finish, flush, close, exit. */
export type Phase = (typeof PHASES)[number]

/** An entry in the report: `count` pieces of one component's work, which all have the label `work`. */
export interface NamedWork {
  component: string
  work: string
  count: number
}

/** An entry in the report for a hook or a step that threw or timed out, or for an uncaught error. */
export interface Failure {
  /** The component or `onClose` step, or `process` for an uncaught error. */
  component: string
  phase: Phase | 'starting' | 'running'
  message: string
  timedOut: boolean
}

/** The outcome of a stop, as plain JSON. Times are in milliseconds. */
export interface Report {
  /** The signal's name, `uncaught-error`, `component-failed`, `out-of-work`, or what `shutdown()` was given. */
  reason: string
  /** The code with which the process exits. */
  exitCode: number
  /** The time since the stop began. */
  duration: number
  /** How long each phase took. */
  phases: Record<Phase, number>
  /** The time from the signal to the last request, or null if no request arrived after the signal. */
  routingLag: number | null
  /** True if the drain reached its limit before traffic went quiet. The real routing lag may then be longer. */
  drainCutShort: boolean
  /** Each component's work in flight at the signal, and its own `stats`. */
  components: Record<string, { inFlightAtSignal: number } & Record<string, number>>
  /** Work that was told to abort. */
  aborted: NamedWork[]
  /** Work that was dropped at the deadline. */
  cut: NamedWork[]
  /** Work that was cut, and other work that neither completed nor went back to a queue. Any entry fails the stop. */
  lost: NamedWork[]
  /** The first 100 failures. Any entry fails the stop. */
  failed: Failure[]
}

/** Formats the first ten entries for a log line. */
export function describeWork(list: readonly NamedWork[]): string {
  const shown = list.slice(0, 10).map(({ component, work, count }) => {
    return `${component}: ${work}${count > 1 ? ` (${count})` : ''}`
  })
  return [...shown, ...(list.length > shown.length ? [`${list.length - shown.length} more`] : [])].join(', ')
}
