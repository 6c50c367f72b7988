import { plural } from '../../common/text.js'
import { Screen } from '../../terminal/screen.js'
import { clip, joinSections, oneLine } from '../../terminal/text.js'
import { groupBy } from '../collections.js'
import { describePlace } from '../fact.js'
import type { CheckFinding, CheckResult, Skipped } from '../result.js'
import { timelineOf } from '../timeline.js'
import type { Hop, Workload } from '../workload.js'
import { describeCoverage } from './coverage.js'
import { describeAlike, describeFinding } from './findings.js'
import { describeUse, drawTimeline } from './timeline.js'
import { totalsOf } from './totals.js'

/** If more workloads than this have findings, only the workloads with an error are drawn. */
const MAX_WORKLOADS_IN_FULL = 8
const HOP_NOTES = { yes: '', maybe: ' may lose it', no: ' loses it' }
const NOTHING_READ = 'Found no workload to check, outside what was skipped.'
const NOTHING_FOUND =
  'Found no workload to check. lameduck reads Kubernetes manifests, Helm charts, ECS task definitions (JSON, CloudFormation, ' +
  'Terraform), Compose files, systemd units and Dockerfiles, except what .gitignore lists.'

export function terminalReport(result: CheckResult, stream: NodeJS.WriteStream, verbose = false): string {
  const screen = new Screen(stream)
  const skipped = describeSkipped(result.skipped, screen)
  const sections =
    result.workloads.length === 0
      ? [skipped, screen.paragraph(skipped.length > 0 ? NOTHING_READ : NOTHING_FOUND)]
      : [
          ...describeWorkloads(result, screen, verbose),
          skipped,
          describeCoverage(result, screen),
          summarise(result, screen),
        ]
  return joinSections(sections)
}

function describeWorkloads(result: CheckResult, screen: Screen, verbose: boolean): string[][] {
  const { workloads, findings } = result
  const ownerOf = ({ affects }: CheckFinding) => affects[0]
  const byOwner = groupBy(findings, ownerOf)
  const inFull = (workload: Workload) => describeWorkload(workload, byOwner.get(workload) ?? [], screen)
  if (verbose) return [...workloads.map(inFull), ...describeAlike(byOwner.get(undefined) ?? [], screen)]

  const isLong = byOwner.size > MAX_WORKLOADS_IN_FULL
  const drawn = new Set(findings.filter(({ severity }) => !isLong || severity === 'error').map(ownerOf))
  // A finding about a file, such as a malformed comment, may belong to no workload.
  const others = findings.filter((finding) => !ownerOf(finding) || !drawn.has(ownerOf(finding)))
  const faulty = new Set(findings.flatMap(({ affects }) => affects))
  return [
    workloads.length > MAX_WORKLOADS_IN_FULL ? [...summarise(result, screen), ...countRules(findings, screen)] : [],
    ...[...drawn].filter((workload) => workload !== undefined).map(inFull),
    ...describeAlike(others, screen),
    describeClean(
      result.baselined ? 'No new findings' : 'No findings',
      workloads.filter((workload) => !faulty.has(workload)),
      screen,
    ),
  ]
}

function describeWorkload(workload: Workload, findings: CheckFinding[], screen: Screen): string[] {
  const { name, kind, at, platform, containers } = workload
  const path = containers[0]?.signalPath
  return [
    ...screen.paragraph(oneLine(`${name} (${kind}, ${describePlace(at)})`), { style: 'bold' }),
    ...(platform === 'image' ? [] : drawTimeline(workload, screen)),
    ...screen.paragraph(path?.length ? path.map(describeHop).join(' → ') : 'nothing here shows what is run', {
      lead: '  signal → ',
      style: 'dim',
    }),
    ...findings.flatMap((finding) => ['', ...describeFinding(finding, screen)]),
  ]
}

function describeHop({ program, at, passesSignal }: Hop): string {
  return oneLine(`${program}${HOP_NOTES[passesSignal]} (${describePlace(at)})`)
}

/** Lists the workloads that have no finding. Overlays and copies that have the same timeline share one line. */
function describeClean(title: string, workloads: readonly Workload[], screen: Screen): string[] {
  const labelOf = (workload: Workload) =>
    `${workload.name}: ${workload.platform === 'image' ? workload.kind : describeUse(timelineOf(workload))}`
  const lines = [...groupBy(workloads, labelOf)].map(([label, copies]) => {
    const [first, ...more] = new Set(copies.map(({ at }) => describePlace(at)))
    return clip(`  ${oneLine(`${label} (${first}${more.length > 0 ? ` and ${more.length} more` : ''})`)}`, screen.width)
  })
  return lines.length > 0 ? [screen.paint('bold', title), ...lines] : []
}

/**
 * Files that share a reason, as a chart's templates do, are listed together. The reason is not wrapped, so that its
 * command can be copied.
 */
function describeSkipped(skipped: readonly Skipped[], screen: Screen): string[] {
  return [...groupBy(skipped, ({ reason }) => reason)].flatMap(([reason, places]) => [
    ...places.map((place) => screen.paint('yellow', `Skipped ${oneLine(describePlace(place))}`)),
    `  ${places.length > 1 ? 'For each, ' : 'Reason: '}${oneLine(reason)}`,
  ])
}

function summarise(result: CheckResult, screen: Screen): string[] {
  const { workloads, dockerfiles, errors, warnings, silenced, baselined, skipped } = totalsOf(result)
  const checked = [workloads && plural(workloads, 'workload'), dockerfiles && plural(dockerfiles, 'Dockerfile')]
  const found = [
    plural(errors, 'error'),
    plural(warnings, 'warning'),
    silenced && `${silenced} silenced`,
    baselined && `${baselined} in the baseline`,
    skipped && `${skipped} skipped`,
  ]
  const colour = errors > 0 ? 'red' : warnings + skipped > 0 ? 'yellow' : 'green'
  const text = `Checked ${checked.filter(Boolean).join(' and ')}: ${found.filter(Boolean).join(', ')}.`
  return screen.paragraph(text, { style: ['bold', colour] })
}

function countRules(findings: readonly CheckFinding[], screen: Screen): string[] {
  return [...groupBy(findings, ({ severity, rule }) => `${severity.padEnd(7)}  ${rule}`)].flatMap(([label, group]) =>
    screen.paragraph(label, { lead: `${String(group.length).padStart(6)}  ` }),
  )
}
