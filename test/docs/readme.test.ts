import { once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { get } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { test } from 'vitest'
import { freePort, ROOT, run } from '../support/service.js'

test("the README's example finishes a request across SIGTERM, and closes its file afterwards", async (t) => {
  const cwd = mkdtempSync(join(tmpdir(), 'lameduck-readme-'))
  t.onTestFinished(() => rmSync(cwd, { recursive: true }))
  const port = await freePort()
  const env = { PORT: String(port), LAMEDUCK_DRAIN_DELAY: '0s' }
  const service = run(t, process.execPath, [join(ROOT, 'examples/visits.js')], { cwd, env })
  await service.ready()

  // Node sends "100 Continue" as it calls the handler, so the request is then in flight.
  const request = get(`http://127.0.0.1:${port}/tea`, { agent: false, headers: { expect: '100-continue' } })
  const answered = once(request, 'response')
  await once(request, 'continue')
  service.child.kill('SIGTERM')

  const [response] = await answered
  t.expect(await text(response)).toBe('hello\n')
  t.expect(await service.exited).toEqual({ code: 0, signal: null })
  t.expect(readFileSync(join(cwd, 'visits.log'), 'utf8')).toBe('/tea\n')
})
