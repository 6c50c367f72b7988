import { bundled } from '../support/bundle.js'
import { run } from '../support/service.js'

const SERVICE = await bundled('test/integrations/fixtures/nest-service.js')

/** Runs fixtures/nest-service.js, without waiting for it to start. */
export function runNest(t, settings) {
  const flags = settings.preload ? ['--import', 'lameduck/register'] : []
  const service = run(t, process.execPath, [...flags, SERVICE, JSON.stringify(settings)])
  const steps = () => service.lines.filter((line) => /^(began|ended|destroyed|shut down)/.test(line))
  return {
    ...service,
    steps,
    began: (id) => service.line(`began ${id}`),
    send: (command) => service.child.stdin.write(`${command}\n`),
    /** The service exits 0, having printed exactly these steps and then run its shutdown hooks once. */
    async expectCleanStop(...before) {
      t.expect(await service.exited).toEqual({ code: 0, signal: null })
      t.expect(steps()).toEqual([...before, 'destroyed', 'shut down SIGTERM'])
      t.expect(service.report()).toMatchObject({ aborted: [], cut: [], failed: [] })
    },
    /** The service exits 1, names exactly this work as cut, and still runs its shutdown hooks. */
    async expectCut(...work) {
      t.expect((await service.exited).code).toBe(1)
      t.expect(service.report().cut.map((entry) => entry.work)).toEqual(work)
      t.expect(steps().slice(-2)).toEqual(['destroyed', 'shut down SIGTERM'])
    },
  }
}

export async function startNest(t, settings) {
  const service = runNest(t, settings)
  return { ...service, port: Number((await service.line(/^port /)).slice(5)) }
}

export const whole = (id) => [`began ${id}`, `ended ${id}`]
