import type { Screen } from '../../terminal/screen.js'
import { oneLine } from '../../terminal/text.js'
import { withoutPlaces } from '../causes.js'
import { groupBy } from '../collections.js'
import { describePlace } from '../fact.js'
import type { CheckFinding } from '../result.js'
import { manualSectionOf } from '../rules/index.js'

const COLOURS = { error: 'red', warning: 'yellow' } as const

export function describeFinding(finding: CheckFinding, screen: Screen): string[] {
  const { severity, rule, message, fix, affects, workload } = finding
  const others = [...new Set(affects.map(({ name }) => name))].filter((name) => name !== workload)
  const title = oneLine(`${severity} ${rule} at ${describePlace(finding)}`)
  return [
    ...screen.paragraph(title, { lead: '  ', style: COLOURS[severity] }),
    ...screen.paragraph(oneLine(message), { lead: '    ' }),
    ...screen.paragraph(oneLine(fix), { lead: '    Fix: ' }),
    screen.paint('dim', `    Example: ${manualSectionOf(rule)}`),
    ...(others.length > 0 ? screen.paragraph(oneLine(others.join(', ')), { lead: '    Also affects: ' }) : []),
  ]
}

/**
 * Groups findings by their wording. Each section shows its first finding in full, and then the places of the others by
 * workload.
 */
export function describeAlike(findings: readonly CheckFinding[], screen: Screen): string[][] {
  return [...groupBy(findings, wordingOf).values()].map((alike) => {
    const [first, ...rest] = alike as [CheckFinding, ...CheckFinding[]]
    const byName = groupBy(rest, ({ affects }) => [...new Set(affects.map(({ name }) => name))].join(', '))
    // The places are not wrapped, because a path that is cut in two can be neither clicked nor copied.
    const places = [...byName].map(([name, own]) => `      ${oneLine(`${name}: ${own.map(describePlace).join(', ')}`)}`)
    return [
      ...screen.paragraph(oneLine(first.workload), { style: 'bold' }),
      ...describeFinding(first, screen),
      ...(places.length > 0 ? ['    The same in:', ...places] : []),
    ]
  })
}

/** Returns a key that is equal for findings which differ only in their places and in the names of their containers. */
function wordingOf({ rule, message, fix, affects }: CheckFinding): string {
  const names = new Set(affects.flatMap(({ containers }) => containers.map(({ name }) => name)))
  const words = withoutPlaces(message).split(/[ ,]+/)
  return [rule, fix, ...words.filter((word) => !names.has(word))].join(' ')
}
