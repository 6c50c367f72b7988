import { BARE, LAMEDUCK, LAMEDUCK_CALLING, PEER_PACKAGES, PEERS, PRELOAD, selected } from '../support/contenders.js'
import { costRatio, describeMethod, FULL_PLAN, measureGenerations, QUICK_PLAN } from '../support/cpu-per-request.js'
import { COUNT_PLAN, countInstructions, countRatio, describeCount, QUICK_COUNT_PLAN } from '../support/instructions.js'
import { atMost } from '../support/table.js'

export const packages = PEER_PACKAGES

export async function run({ quick }) {
  const others = selected([
    { ...BARE, name: `${BARE.name} again (noise floor)` },
    { ...LAMEDUCK, target: atMost(1.02) },
    { ...PRELOAD, target: atMost(1.02) },
    LAMEDUCK_CALLING,
    ...PEERS,
  ])
  const subjects = [BARE, ...others]
  const [countPlan, cpuPlan] = quick ? [QUICK_COUNT_PLAN, QUICK_PLAN] : [COUNT_PLAN, FULL_PLAN]
  const counts = await countInstructions(subjects, countPlan)
  const [generations] = await measureGenerations([subjects], cpuPlan)
  return [
    {
      title: 'Instructions per request, against bare node:http',
      unit: 'ratio',
      digits: 3,
      rows: subjects.map(({ name, target }, index) => ({
        label: name,
        target,
        ...countRatio(counts[index], counts[0]),
      })),
      notes: [describeCount(countPlan)],
    },
    {
      title: 'Cross-check: server CPU per request, against bare node:http',
      unit: 'ratio',
      digits: 3,
      rows: subjects.map(({ name }, index) => ({ label: name, ...costRatio(generations, index, 0) })),
      notes: [describeMethod(generations, cpuPlan)],
    },
  ]
}
