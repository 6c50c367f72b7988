import { formatDuration } from '../../common/duration.js'
import { plural } from '../../common/text.js'
import { Screen, type Style } from '../../terminal/screen.js'
import { fold, joinSections, lastLines, printable } from '../../terminal/text.js'
import type { CannotRun } from '../errors.js'
import type { DrillFinding, DrillResult, DrillVerdict, SessionSummary, StopSummary } from '../result.js'
import { describeCrashes, mostRelevant, type Quote, quotedOutput } from './digest.js'
import { seriesOf } from './series.js'
import { sessionCounts, sessionTitle } from './sessions.js'
import { brief, describeEffect, describeExit, failureCounts, headline, latency, MILESTONES, offset } from './wording.js'

const VERDICT_STYLES: Record<DrillVerdict, Style> = { pass: 'green', fail: 'red', inconclusive: 'yellow' }
const MAX_STOPS_SHOWN = 4
const MAX_BAR_COLUMNS = 40

export function terminalReport(result: DrillResult, stream: NodeJS.WriteStream): string {
  const screen = new Screen(stream)
  const verdict = screen.paragraph(headline(result), { style: ['bold', VERDICT_STYLES[result.verdict]] })
  const stops = mostRelevant(result, result.stops, MAX_STOPS_SHOWN)
  const omitted = result.stops.length - stops.length
  const sections = [
    verdict,
    totals(screen, result),
    ...result.sessions.map((summary) => sessionTotals(screen, summary)),
    ...stops.map((stop) => stopTimeline(screen, stop, result)),
    omitted > 0 ? screen.paragraph(`And ${plural(omitted, 'more stop')}.`, { style: 'dim' }) : [],
    section(screen, 'Crashes', result.crashes.length > 0 ? describeCrashes(result) : []),
    deployTimeline(screen, result),
    effects(screen, result),
    ...result.findings.map((finding) => describeFinding(screen, finding)),
    section(screen, 'Not proven', result.unproven, '  - '),
    ...quotedOutput(result, 10).map((quote) => quoted(screen, quote)),
    // The verdict is repeated, since the findings may have scrolled the first line away.
    result.findings.length > 0 ? verdict : [],
  ]
  return joinSections(sections)
}

export function describeCannotRun({ message, output }: CannotRun): string {
  const lines = lastLines(output, 40)
  const quote = lines.length > 0 ? ['', 'Its output:', ...lines.map((line) => `  | ${line}`)] : []
  return [`The drill could not run. ${printable(message)}`, ...quote].join('\n')
}

function section(screen: Screen, title: string, sentences: readonly string[], lead = '  '): string[] {
  if (sentences.length === 0) return []
  return [screen.paint('bold', title), ...sentences.flatMap((text) => screen.paragraph(text, { lead }))]
}

function figure(screen: Screen, value: number | string, label: string, style?: Style): string[] {
  return screen.paragraph(label, { lead: `${String(value).padStart(9)}  `, style })
}

function sessionTotals(screen: Screen, summary: SessionSummary): string[] {
  return [
    ...screen.paragraph(sessionTitle(summary), { style: 'bold' }),
    ...sessionCounts(summary).flatMap(({ count, label, isLoss }) =>
      figure(screen, count, label, isLoss ? 'red' : undefined),
    ),
  ]
}

function totals(screen: Screen, result: DrillResult): string[] {
  const { requests, clientErrors, retries, p99 } = result
  const row = (value: number | string, label: string, style?: Style) => figure(screen, value, label, style)
  return [
    row(requests.sent, 'sent'),
    row(requests.ok, clientErrors > 0 ? `ok (${clientErrors} of them answered 4xx)` : 'ok'),
    row(requests.failed, 'failed', requests.failed > 0 ? 'red' : undefined),
    ...failureCounts(result).map(([label, count]) => row(count, `  ${label}`)),
    retries > 0 ? row(retries, 'retried with the same id') : [],
    p99.before === undefined ? [] : row(latency(p99.before), 'p99 before'),
    p99.during === undefined ? [] : row(latency(p99.during), 'p99 during'),
  ].flat()
}

function barAfter(screen: Screen, text: string, share: number, style: Style): string {
  return `${text}  ${screen.bar(share, Math.min(MAX_BAR_COLUMNS, screen.width - text.length - 2), style)}`.trimEnd()
}

function stopTimeline(screen: Screen, stop: StopSummary, { setup }: DrillResult): string[] {
  const { replica, inFlight, late, failed, deadline } = stop
  const row = (label: string, time: number) => {
    const overdue = label === 'exit' && replica.at.killed !== undefined
    const style = overdue ? 'red' : label === 'SIGKILL due' ? 'dim' : 'cyan'
    return barAfter(screen, `  ${label.padEnd(17)}${offset(time).padStart(9)}`, time / deadline, style)
  }
  const counts = `${inFlight} in flight at the signal, ${late} sent after it, ${failed} failed`
  return [
    ...screen.paragraph(`Replica ${replica.id} ${describeExit(replica)}`, { style: 'bold' }),
    ...(setup.target.kind !== 'worker'
      ? screen.paragraph(counts, { lead: '  ', style: failed > 0 ? 'red' : 'dim' })
      : []),
    row('signal', 0),
    ...MILESTONES.flatMap(([label, timeIn]) => {
      const time = timeIn(stop)
      return time === undefined ? [] : row(label, time)
    }),
  ]
}

function deployTimeline(screen: Screen, { timeline }: DrillResult): string[] {
  const { deploy } = timeline
  if (!deploy) return []
  const { intervals } = seriesOf(timeline, 20)
  const slowest = Math.max(...intervals.map(({ p99 }) => p99 ?? 0))
  const row = (...cells: (string | number)[]) => cells.map((cell) => String(cell).padStart(8)).join('')
  return [
    ...screen.paragraph(`From the start of the deploy, which took ${formatDuration(deploy.ended - deploy.began)}`, {
      style: 'bold',
    }),
    screen.paint('dim', row('time', 'ok', 'failed', 'p99')),
    ...intervals.map(({ at, ok, failed, p99 }) => {
      const cells = row(offset(at - deploy.began), ok, failed, latency(p99))
      const line = barAfter(screen, cells, (p99 ?? 0) / slowest, 'cyan')
      return failed > 0 ? screen.paint('red', cells) + line.slice(cells.length) : line
    }),
  ]
}

function effects(screen: Screen, { timeline: { effects } }: DrillResult): string[] {
  if (!effects) return []
  return [
    ...screen.paragraph(`Effects of ${plural(effects.acknowledged, 'acknowledged id')}`, { style: 'bold' }),
    ...effects.commands.flatMap((effect) => {
      const style = effect.lost.count + effect.duplicated.count > 0 ? 'red' : 'green'
      return [
        ...screen.paragraph(brief(effect.command), { lead: '  $ ', style }),
        ...describeEffect(effect).flatMap((text) => screen.paragraph(text, { lead: '    ' })),
      ]
    }),
  ]
}

function describeFinding(screen: Screen, { id, severity, message, fix }: DrillFinding): string[] {
  return [
    ...screen.paragraph(`${severity}: ${id}`, { style: ['bold', severity === 'error' ? 'red' : 'yellow'] }),
    ...screen.paragraph(message, { lead: '  ' }),
    ...screen.paragraph(fix, { lead: '  Fix: ', style: 'cyan' }),
  ]
}

function quoted(screen: Screen, { title, lines }: Quote): string[] {
  const pieces = lines.flatMap((line) => fold(line, screen.width - 4))
  return [screen.paint('bold', title), ...pieces.map((piece) => `  ${screen.paint('dim', '|')} ${piece}`)]
}
