import { formatDuration } from '../../common/duration.js'
import type { Screen } from '../../terminal/screen.js'
import { oneLine } from '../../terminal/text.js'
import { describeOrigin, type Fact } from '../fact.js'
import { type BudgetTimeline, timelineOf } from '../timeline.js'
import type { Workload } from '../workload.js'

const MAX_BAR_COLUMNS = 40
/** Each step has a texture, so that neighbouring steps can be told apart without colour. */
const TEXTURES = '█▒▓'
const textureOf = (step: number) => TEXTURES.charAt(step % TEXTURES.length)

/** Draws the bar of a workload's stop, and under the bar each time with its origin. */
export function drawTimeline(workload: Workload, screen: Screen): string[] {
  const timeline = timelineOf(workload)
  const rows = [
    ...timeline.steps.map(({ label, time }, index) => ({ mark: textureOf(index), label: oneLine(label), time })),
    { mark: '│', label: 'grace period', time: timeline.grace },
  ]
  const labels = Math.max(...rows.map(({ label }) => label.length))
  const times = Math.max(...rows.map(({ time }) => describeTime(time).length))
  // The legend is not wrapped, because a path that is cut in two can be neither clicked nor copied.
  const legend = rows.map(({ mark, label, time }) => {
    const origin = screen.paint('dim', oneLine(describeOrigin(time)))
    return `  ${mark} ${label.padEnd(labels)}  ${describeTime(time).padStart(times)}  ${origin}`
  })
  const use = describeUse(timeline)
  const columns = Math.min(MAX_BAR_COLUMNS, screen.width - use.length - 5)
  const bar = columns >= 10 ? drawBar(timeline, columns, screen) : undefined
  return [...(bar ? [`  ${bar}  ${use}`] : screen.paragraph(use, { lead: '  ' })), ...legend]
}

export function describeUse(timeline: BudgetTimeline): string {
  const { grace, steps } = timeline
  const total = totalOf(timeline)
  const limit =
    grace.value === undefined
      ? 'an unknown grace period'
      : Number.isFinite(grace.value)
        ? formatDuration(grace.value)
        : 'unlimited time'
  const partial = steps.some(({ time }) => time.value === undefined)
  if (steps.length === 0 || (partial && total === 0)) return `unknown use of ${limit}`
  if (!Number.isFinite(total)) return `a wait with no limit, in ${limit}`
  const excess = total - (grace.value ?? total)
  return `${partial ? 'at least ' : ''}${formatDuration(total)} of ${limit}${excess > 0 ? `, ${formatDuration(excess)} over` : ''}`
}

function totalOf({ steps }: BudgetTimeline): number {
  return steps.reduce((sum, { time }) => sum + (time.value ?? 0), 0)
}

function describeTime({ value }: Fact<number>): string {
  if (value === undefined) return 'unknown'
  return Number.isFinite(value) ? formatDuration(value) : 'no limit'
}

/** `│` marks SIGKILL, and time past that mark is red. An unknown or unlimited grace period gives no bar. */
function drawBar(timeline: BudgetTimeline, columns: number, screen: Screen): string | undefined {
  const grace = timeline.grace.value
  if (grace === undefined || !Number.isFinite(grace) || grace < 0) return undefined
  const total = totalOf(timeline)
  const span = Math.max(grace, Number.isFinite(total) ? total : grace * 1.25, 1)
  const columnOf = (time: number) => Math.round(Math.min(time / span, 1) * columns)
  let cells = ''
  let elapsed = 0
  for (const [index, { time }] of timeline.steps.entries()) {
    elapsed += time.value ?? 0
    if (time.value === undefined) cells += '?'
    else cells = cells.padEnd(columnOf(elapsed), textureOf(index))
  }
  const kill = Math.min(columnOf(grace), total > grace ? columns - 1 : columns)
  const within = cells.slice(0, kill)
  const spare = screen.paint('dim', '·'.repeat(kill - within.length))
  return `${screen.paint('cyan', within)}${spare}│${screen.paint('red', cells.slice(kill, columns))}`
}
