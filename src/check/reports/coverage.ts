import { plural } from '../../common/text.js'
import type { Screen } from '../../terminal/screen.js'
import { oneLine } from '../../terminal/text.js'
import { groupBy } from '../collections.js'
import { judgedNothing, unknownsOf } from '../coverage.js'
import type { CheckResult } from '../result.js'
import { totalsOf } from './totals.js'

const MAX_NAMES = 3

/** Returns sentences that say how many workloads were fully judged, and what is unknown of the rest. */
export function coverageOf(result: CheckResult): string[] {
  if (judgedNothing(result)) return ['No deployment could be judged, so this is not a pass.']
  const { workloads, fullyJudged } = totalsOf(result)
  if (workloads === 0) return ['Found no deployment, so only the signal path of each Dockerfile was judged.']
  const pairs = result.workloads
    .filter(({ platform }) => platform !== 'image')
    .flatMap((workload) => unknownsOf(workload).map((unknown) => ({ name: workload.name, unknown })))
  const unknowns = [...groupBy(pairs, ({ unknown }) => unknown)].map(([{ what, fix }, group]) => {
    const names = [...new Set(group.map(({ name }) => name))]
    const shown = [...names.slice(0, MAX_NAMES), ...(names.length > MAX_NAMES ? ['…'] : [])].join(', ')
    return oneLine(`Unknown for ${group.length} (${shown}): ${what}. ${fix}`)
  })
  return [`Fully judged ${fullyJudged} of ${plural(workloads, 'workload')}.`, ...unknowns]
}

export function describeCoverage(result: CheckResult, screen: Screen): string[] {
  return coverageOf(result).flatMap((text, index) => screen.paragraph(text, { lead: index === 0 ? '' : '  - ' }))
}
