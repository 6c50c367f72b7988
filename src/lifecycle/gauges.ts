import type { ComponentContext } from './component.js'
import { PHASES, type Report } from './report.js'

export interface Reading {
  value: number
  labels: Record<string, string>
}

/** A gauge, described once for every metrics library. */
export interface Gauge {
  /** The name as OpenTelemetry spells it, with dots and without a unit. */
  name: string
  help: string
  /** Is set if the values are seconds rather than counts. */
  seconds?: true
  labelNames: string[]
  /** Reads the current values, or resolves to undefined if they are not known now. It never rejects. */
  read(): Reading[] | Promise<Reading[] | undefined>
}

/** Describes the metrics of a stop. All are gauges, because a process stops once and has nothing to accumulate. */
export function stopGauges(context: ComponentContext): Gauge[] {
  let report: Report | undefined
  context.on('report', (final) => {
    report = final
  })
  const byComponent = (counts: [string, number][]): Reading[] => {
    const totals = new Map<string, number>()
    for (const [component, count] of counts) totals.set(component, (totals.get(component) ?? 0) + count)
    return [...totals].map(([component, value]) => ({ value, labels: { component } }))
  }
  /** A clean stop reads 0 for each component, so that it differs from a stop that was never reported. */
  const atEnd = (counts: (final: Report) => [string, number][]) => () => {
    return report
      ? byComponent([...Object.keys(report.components).map((name): [string, number] => [name, 0]), ...counts(report)])
      : []
  }

  return [
    {
      name: 'lameduck.work.in_flight',
      help: 'Work in flight',
      labelNames: ['component'],
      read: () => byComponent(Object.entries(context.countInFlight())),
    },
    {
      name: 'lameduck.phase.duration',
      help: 'How long each phase of the stop took',
      seconds: true,
      labelNames: ['phase'],
      read: () => {
        const durations = report?.phases
        // The exit phase is still running when the metrics are exported.
        const phases = PHASES.filter((phase) => phase !== 'exit')
        return durations ? phases.map((phase) => ({ value: durations[phase] / 1000, labels: { phase } })) : []
      },
    },
    {
      name: 'lameduck.routing.lag',
      help: 'From the signal to the last request, or 0 if none came',
      seconds: true,
      labelNames: [],
      read: () => (report ? [{ value: (report.routingLag ?? 0) / 1000, labels: {} }] : []),
    },
    {
      name: 'lameduck.work.cut',
      help: 'Work that was cut at the deadline',
      labelNames: ['component'],
      read: atEnd(({ cut }) => cut.map(({ component, count }) => [component, count])),
    },
    {
      name: 'lameduck.work.lost',
      help: 'Work that was cut, aborted or given up on',
      labelNames: ['component'],
      read: atEnd(({ lost }) => lost.map(({ component, count }) => [component, count])),
    },
    {
      name: 'lameduck.step.timeouts',
      help: 'Flush and close steps that outlasted their time',
      labelNames: ['component'],
      read: atEnd(({ failed }) => failed.filter(({ timedOut }) => timedOut).map(({ component }) => [component, 1])),
    },
  ]
}
