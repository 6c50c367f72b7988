import { formatDuration } from '../../common/duration.js'
import { plural } from '../../common/text.js'
import type { DrillResult } from '../result.js'
import type { ReplicaFacts } from '../timeline.js'
import { mostRelevant } from './digest.js'
import { type Markup, type MarkupContent, markup } from './markup.js'
import { type Interval, roundUp, type Series, seriesOf } from './series.js'
import { describeExit, latency } from './wording.js'

const WIDTH_PX = 960
const LEFT_PX = 78
const RIGHT_PX = WIDTH_PX - 14
const LANE_PX = 22
const HEADING_PX = 36
const MAX_LANES = 24

interface Panel {
  readonly title: string
  /** The CSS class and the label of each entry in the legend. */
  readonly legend: readonly (readonly [kind: string, label: string])[]
  readonly height: number
  readonly body: MarkupContent
}

type Scale = (time: number) => number

/** Plots the replicas, the requests and their latency on one time axis. The SVG's size is bounded for any drill. */
export function plot(result: DrillResult): Markup {
  const series = seriesOf(result.timeline, 160)
  const { from, to } = series
  const x: Scale = (time) => LEFT_PX + (RIGHT_PX - LEFT_PX) * Math.max(0, Math.min(1, (time - from) / (to - from)))
  let bottom = 0
  const panels = [
    lanes(result, x),
    ...openSessions(result, series, x),
    traffic(result, series, x),
    latencies(series, x),
  ].map((panel) => {
    const top = bottom + HEADING_PX
    bottom = top + panel.height + 12
    return markup`<g transform="translate(0 ${top})">${heading(panel)}${panel.body}${signalMarkers(result, x, panel.height)}</g>`
  })
  return markup`<svg viewBox="0 0 ${WIDTH_PX} ${bottom + 14}" role="img" aria-label="Replicas, requests and latency over time">
${panels}${timeAxis(series, x, bottom + 6)}</svg>`
}

function heading({ title, legend }: Panel): Markup {
  let left = RIGHT_PX
  const keys = legend.toReversed().map(([kind, label]) => {
    left -= label.length * 6.5 + 28
    return markup`<rect class="key ${kind}" x="${left + 12}" y="-24" width="10" height="10" rx="2"/>
<text x="${left + 27}" y="-15">${label}</text>`
  })
  return markup`<text class="title" x="0" y="-15">${title}</text>${keys}`
}

/** Draws a vertical line at each signal, unless there are so many signals that the lines would hide the data. */
function signalMarkers({ timeline: { replicas, deploy } }: DrillResult, x: Scale, height: number): MarkupContent {
  const times = deploy ? [deploy.began, deploy.ended] : replicas.flatMap(({ at }) => at.signalled ?? at.crashed ?? [])
  return times.length <= MAX_LANES && times.map((time) => markup`<path class="cue" d="M${x(time)} 0v${height}"/>`)
}

function span(kind: string, left: number, right: number, tip: string): Markup {
  return markup`<rect class="${kind}" x="${left}" y="4" width="${Math.max(2, right - left)}" height="14"><title>${tip}</title></rect>`
}

function lane(index: number, label: string, body: MarkupContent): Markup {
  return markup`<g class="lane" transform="translate(0 ${index * LANE_PX})"><text class="end" x="${LEFT_PX - 8}" y="15">${label}</text>${body}</g>`
}

function lanes(result: DrillResult, x: Scale): Panel {
  const { replicas, deploy } = result.timeline
  if (deploy) {
    const tip = `The deploy command ran for ${formatDuration(deploy.ended - deploy.began)}`
    const body = lane(0, 'command', span('stopping', x(deploy.began), x(deploy.ended), tip))
    return { title: 'Deploy', legend: [['stopping', 'running']], height: LANE_PX, body }
  }
  const all = replicas.map((replica) => ({ replica }))
  const shown = mostRelevant(result, all, MAX_LANES)
  return {
    title: shown.length < all.length ? `Replicas (${shown.length} of ${all.length})` : 'Replicas',
    legend: [
      ['starting', 'starting'],
      ['serving', 'serving'],
      ['stopping', `after ${result.setup.stopSignal}`],
      ['gone', 'gone, still routed to'],
      ['killed', 'SIGKILL'],
    ],
    height: shown.length * LANE_PX,
    body: shown.map(({ replica }, index) =>
      lane(index, `replica ${replica.id}`, replicaSpans(replica, result.setup.stopSignal, x)),
    ),
  }
}

function replicaSpans(replica: ReplicaFacts, signal: NodeJS.Signals, x: Scale): MarkupContent {
  const { started, ready, signalled, crashed, killed, exited, removed } = replica.at
  const phase = (kind: string, began: number | undefined, ended: number | undefined, tip: string) => {
    if (began === undefined || (ended !== undefined && x(ended) === LEFT_PX)) return undefined
    if (ended === undefined) return span(kind, x(began), RIGHT_PX, tip)
    return span(kind, x(began), x(ended), `${tip} (${formatDuration(ended - began)})`)
  }
  const stopped = signalled ?? crashed
  const routedLate = stopped !== undefined && exited !== undefined && removed !== undefined && removed > exited
  return [
    phase('starting', started, ready ?? stopped, 'Starting'),
    phase('serving', ready, stopped, 'Serving'),
    routedLate && phase('gone', exited, removed, 'Gone, but still in the router'),
    phase('stopping', signalled, exited, `Got ${signal}, and ${describeExit(replica)}`),
    phase('killed', killed ?? crashed, exited, 'SIGKILL'),
  ]
}

function valueAxis(highest: number, height: number, format: (value: number) => string) {
  const step = roundUp(highest / 4)
  const steps = Math.max(1, Math.ceil(highest / step))
  const y = (value: number) => height * (1 - value / (steps * step))
  const grid = Array.from({ length: steps + 1 }, (_, index) => index * step).map(
    (value) => markup`<path class="grid" d="M${LEFT_PX} ${y(value)}H${RIGHT_PX}"/>
<text class="end" x="${LEFT_PX - 8}" y="${y(value) + 4}">${format(value)}</text>`,
  )
  return { y, grid }
}

interface ColumnFrame {
  readonly left: number
  readonly right: number
  readonly height: number
  y(count: number): number
}

/** Stacks the counts from the bottom up. Each key of `counts` is the CSS class of its block. */
function column(counts: Record<string, number>, { left, right, height, y }: ColumnFrame, tip: string): Markup {
  let base = height
  const blocks = Object.entries(counts).map(([kind, count]) => {
    if (count === 0) return undefined
    // One failure among thousands must still show.
    const size = Math.max(2, height - y(count))
    base -= size
    return markup`<rect class="${kind}" x="${left}" y="${base}" width="${right - left - 1}" height="${size}"/>`
  })
  return markup`<g><title>${tip}</title>${blocks}</g>`
}

function traffic({ retries, setup }: DrillResult, { intervals, step }: Series, x: Scale): Panel {
  const height = 120
  const perSecond = 1000 / step
  const busiest = Math.max(...intervals.map(({ ok, failed, retried }) => ok + failed + retried))
  const { y, grid } = valueAxis(busiest * perSecond, height, String)
  const columns = intervals.map(({ at, ok, failed, retried }) => {
    const tip = `${formatDuration(at)}: ${ok} ok, ${failed} failed, ${plural(retried, 'retry', 'retries')}`
    const frame = { left: x(at), right: x(at + step), height, y: (count: number) => y(count * perSecond) }
    return column({ failed, retried, ok }, frame, tip)
  })
  const kinds = retries > 0 ? ['ok', 'retried', 'failed'] : ['ok', 'failed']
  const title = `${setup.target.kind !== 'worker' ? 'Requests' : 'Messages'} a second`
  return { title, legend: kinds.map((kind) => [kind, kind]), height, body: [grid, columns] }
}

/** Plots the sessions that were open at the end of each interval, on top of the sessions that ended in the interval. */
function openSessions(
  { setup, timeline: { sessions = [] } }: DrillResult,
  { intervals, step }: Series,
  x: Scale,
): Panel[] {
  if (setup.sessions.length === 0) return []
  const height = 76
  const tallies = intervals.map(({ at }) => {
    const tally = { at, cut: 0, goodbye: 0, open: 0 }
    for (const { openedAt, endedAt, ending } of sessions) {
      if (openedAt >= at + step || endedAt < at) continue
      if (ending === 'left' || endedAt >= at + step) tally.open++
      else tally[ending === 'goodbye' ? 'goodbye' : 'cut']++
    }
    return tally
  })
  const { y, grid } = valueAxis(
    Math.max(...tallies.map(({ cut, goodbye, open }) => cut + goodbye + open)),
    height,
    String,
  )
  const columns = tallies.map(({ at, cut, goodbye, open }) => {
    const tip = `${formatDuration(at)}: ${open} open, ${goodbye} ended with a goodbye, ${cut} with none`
    return column({ cut, goodbye, open }, { left: x(at), right: x(at + step), height, y }, tip)
  })
  const legend = [
    ['open', 'open'],
    ['goodbye', 'goodbye'],
    ['cut', 'no goodbye'],
  ] as const
  return [{ title: 'Sessions', legend, height, body: [grid, columns] }]
}

function latencies({ intervals, step }: Series, x: Scale): Panel {
  const height = 76
  const { y, grid } = valueAxis(Math.max(...intervals.map(({ p99 }) => p99 ?? 0)), height, latency)
  const kinds = ['p50', 'p99'] as const
  // The line breaks where nothing was answered.
  const point = (kind: 'p50' | 'p99', { at, [kind]: value }: Interval, index: number) => {
    const pen = intervals[index - 1]?.[kind] === undefined ? 'M' : 'L'
    return value !== undefined && markup`${pen}${x(at + step / 2)} ${y(value)}h0`
  }
  const lines = kinds.map((kind) => {
    return markup`<path class="line ${kind}" d="${intervals.map((interval, index) => point(kind, interval, index))}"/>`
  })
  return { title: 'Latency', legend: kinds.map((kind) => [kind, kind]), height, body: [grid, lines] }
}

function timeAxis({ from, to }: Series, x: Scale, top: number): MarkupContent {
  const step = roundUp((to - from) / 12)
  const labels: Markup[] = []
  for (let time = Math.max(0, Math.ceil(from / step) * step); time <= to; time += step) {
    labels.push(markup`<text class="middle" x="${x(time)}" y="${top}">${time / 1000}s</text>`)
  }
  return labels
}
