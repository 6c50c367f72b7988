import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { describe, test } from 'vitest'
import { installed } from '../support/programs.js'
import { startHaproxy, startNginx, untilListening } from '../support/proxies.js'
import { freePort, run } from '../support/service.js'
import { DRAIN, fixture, get, lameduck, quickDrill, scratchFolder, watchFamily } from './support.js'

async function startBackend(t, [program, ...args]) {
  const port = await freePort()
  const { child } = run(t, program, args, { env: { PORT: port, ...DRAIN } })
  await untilListening(port)
  return { port, pid: child.pid, url: `http://127.0.0.1:${port}` }
}

for (const [program, startProxy] of Object.entries({ haproxy: startHaproxy, nginx: startNginx })) {
  describe.skipIf(!installed(program, `apt-get install ${program}`)).concurrent(`behind ${program}, a deploy`, () => {
    async function deployWith(t, signal) {
      const [old, next] = await Promise.all([1, 2].map(() => startBackend(t, fixture('graceful.js'))))
      const { url, switchOver = ':' } = await startProxy(t, [old.port, next.port])
      const deploy = `kill -${signal} ${old.pid}; sleep 0.4; ${switchOver}`
      const flags = ['--url', url, '--deploy', deploy, '--rate=60', '--warm-up=800ms', '--settle=2500ms', '--json']
      const { code, stdout } = await lameduck(['drill', ...flags]).finished
      return { code, ...JSON.parse(stdout) }
    }

    test('that lets the old server drain passes', async (t) => {
      const { code, verdict, findings, requests } = await deployWith(t, 'TERM')
      t.expect([code, verdict]).toEqual([0, 'pass'])
      t.expect({ findings, failed: requests.failed }).toEqual({ findings: [], failed: 0 })
      t.expect(requests.ok).toBeGreaterThan(0)
    })

    test('that kills the old server fails', async (t) => {
      const { code, verdict, requests } = await deployWith(t, 'KILL')
      t.expect({ code, verdict }).toEqual({ code: 1, verdict: 'fail' })
      t.expect(Math.min(requests.ok, requests.failed)).toBeGreaterThan(0)
    })
  })
}

describe.concurrent('a live drill', () => {
  test('follows no redirect', async (t) => {
    const journal = join(scratchFolder(t), 'journal')
    const { url } = await startBackend(t, fixture('server.js', `journal=${journal}`))
    const { timeline } = await quickDrill({ url, deploy: 'true', settle: 200, requests: get('/moved') })
    t.expect(new Set([...timeline.requests].map(({ status }) => status))).toEqual(new Set([302]))
    t.expect(existsSync(journal)).toBe(false)
  })

  test('ends with the output of a deploy command that fails', async (t) => {
    const { url } = await startBackend(t, fixture('server.js'))
    await t.expect(quickDrill({ url, deploy: 'echo no such deployment >&2; exit 5' })).rejects.toMatchObject({
      message: t.expect.stringMatching(/deploy.*code 5/s),
      output: t.expect.stringContaining('no such deployment'),
    })
  })

  test.runIf(process.platform === 'linux')('leaves running what the deploy command starts', async (t) => {
    const { url } = await startBackend(t, fixture('server.js'))
    const { env, living } = watchFamily(t)
    await quickDrill({ url, env, deploy: 'sleep 60 > /dev/null 2>&1 & echo $! > "$PID_FILE"', settle: 200 })
    t.expect(living()).toHaveLength(1)
  })

  test('waits for a first answer that takes longer than the warm-up', async (t) => {
    const { url } = await startBackend(t, fixture('server.js'))
    const { timeline } = await quickDrill({ url, deploy: 'echo done', warmUp: 0, settle: 0, requests: get('/slow') })
    t.expect(timeline.deploy.output).toBe('done\n')
  })

  test.for(['/hang-up', '/broken'])('does not deploy if the URL only fails, as %s does', async (path, t) => {
    const cwd = scratchFolder(t)
    const { url } = await startBackend(t, fixture('server.js'))
    await t
      .expect(quickDrill({ url, cwd, deploy: 'touch deployed', settle: 200, requests: get(path) }))
      .rejects.toThrow(url)
    t.expect(existsSync(join(cwd, 'deployed'))).toBe(false)
  })
})
