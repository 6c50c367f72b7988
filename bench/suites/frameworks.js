import { contender, selected } from '../support/contenders.js'
import { costRatio, describeMethod, FULL_PLAN, measureGenerations, QUICK_PLAN } from '../support/cpu-per-request.js'
import { COUNT_PLAN, countInstructions, countRatio, describeCount, QUICK_COUNT_PLAN } from '../support/instructions.js'
import { median } from '../support/statistics.js'
import { atMost } from '../support/table.js'

export const packages = ['express', 'koa', 'hono', '@hono/node-server', 'fastify', '@nestjs/core']

const FRAMEWORKS = { Express: 'express.js', Koa: 'koa.js', Hono: 'hono.js', Fastify: 'fastify.js', Nest: 'nest.js' }
/** One generation of all the frameworks takes about 20 s. */
const CPU_PLAN = { ...FULL_PLAN, duration: 45_000 }

export async function run({ quick }) {
  const frameworks = selected(Object.entries(FRAMEWORKS).map(([name, file]) => contender(name, `frameworks/${file}`)))
  const pairs = frameworks.map((plain) => [plain, { ...plain, args: ['--lameduck'] }])
  const [countPlan, cpuPlan] = quick ? [QUICK_COUNT_PLAN, QUICK_PLAN] : [COUNT_PLAN, CPU_PLAN]
  const counts = await countInstructions(pairs.flat(), countPlan)
  const generations = await measureGenerations(pairs, cpuPlan)

  const countRows = frameworks.map(({ name }, index) => {
    const [plain, withLameduck] = counts.slice(index * 2)
    const { value, details } = countRatio(withLameduck, plain)
    return { label: name, value, target: atMost(1.02), details: { without: Math.round(median(plain)), ...details } }
  })
  return [
    {
      title: 'Instructions per request with lameduck, against the same app without',
      unit: 'ratio',
      digits: 3,
      rows: countRows,
      notes: [describeCount(countPlan)],
    },
    {
      title: 'Cross-check: server CPU per request with lameduck, against the same app without',
      unit: 'ratio',
      digits: 3,
      rows: frameworks.map(({ name }, index) => ({ label: name, ...costRatio(generations[index], 1, 0) })),
      notes: [`${describeMethod(generations[0], cpuPlan)} The µs are those of the app with lameduck.`],
    },
  ]
}
