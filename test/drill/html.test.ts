import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import fc from 'fast-check'
import { chromium } from 'playwright-core'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { htmlReport } from '../../src/drill/reports/html.js'
import { junitReport } from '../../src/drill/reports/junit.js'
import { findProgram, installed } from '../support/programs.js'
import { quickDrill, scratchFolder } from './support.js'

const HOSTILE = `</pre></code></title></svg>"'><script>document.title = "ran"</script><img src=x.png> &amp; ]]> <!--`

const SERVICE = `
  console.log(${JSON.stringify(HOSTILE)})
  require('node:http').createServer((_, response) => setTimeout(() => response.end(), 50)).listen(process.env.PORT)`

describe.skipIf(!installed('chromium', 'apt-get install chromium'))('in Chromium', () => {
  let browser
  let result

  beforeAll(async () => {
    browser = await chromium.launch({ executablePath: findProgram('chromium'), args: ['--disable-quic'] })
    result = await quickDrill({ command: [process.execPath, '-e', SERVICE], warmUp: 1000, lag: 2000 })
  })

  afterAll(() => browser?.close())

  async function open(context, shown = result, options = {}) {
    const file = join(scratchFolder(context), 'drill.html')
    writeFileSync(file, htmlReport(shown))
    const page = await browser.newPage(options)
    context.onTestFinished(() => page.close())
    const loaded: string[] = []
    page.on('request', (request) => loaded.push(request.url()))
    await page.goto(pathToFileURL(file).href)
    return { page, loaded }
  }

  test('the page shows the verdict and every finding, with no script and nothing else to load', async (context) => {
    const { page, loaded } = await open(context, result, { javaScriptEnabled: false })
    expect(await page.textContent('h1')).toBe(`fail Lost ${result.requests.failed} of ${result.requests.sent} requests`)
    expect(await page.locator('article h3').allTextContents()).toEqual(
      result.findings.map(({ severity, id }) => `${severity} ${id}`),
    )
    expect(loaded).toHaveLength(1)
  })

  test('failures are plotted under the time when the replica was gone but still routed to', async (context) => {
    const { page } = await open(context)
    const gone = await page.locator('.lane .gone').boundingBox()
    const failed = await page.locator('rect.failed:not(.key)').all()
    const boxes = await Promise.all(failed.map((column) => column.boundingBox()))
    expect(Math.min(...boxes.map(({ y }) => y))).toBeGreaterThan(gone.y + gone.height)
    const under = boxes.filter(({ x, width }) => x + width > gone.x && x < gone.x + gone.width)
    expect(under.length).toBeGreaterThan(boxes.length / 2)
    expect((await page.locator('.line.p99').boundingBox()).width).toBeGreaterThan(gone.width / 2)
  })

  test('markup in the output, the command or a finding stays text', async (context) => {
    const findings = [{ ...result.findings[0], message: HOSTILE, fix: HOSTILE }]
    const { page } = await open(context, { ...result, findings })
    expect(await page.textContent('pre')).toBe(HOSTILE)
    expect(await page.locator('article p').allTextContents()).toEqual([HOSTILE, `Fix: ${HOSTILE}`])
    expect(await page.locator('script, img').count()).toBe(0)
  })

  test('the page follows the colour scheme, and fits a phone', async (context) => {
    const { page } = await open(context, result, { viewport: { width: 375, height: 700 } })
    const brightness = () => page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)))
    expect(await brightness()).toBeGreaterThan(200)
    await page.emulateMedia({ colorScheme: 'dark' })
    expect(await brightness()).toBeLessThan(50)
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(375)
  })

  test('the JUnit report parses as XML, whatever the service printed', async (context) => {
    const { page } = await open(context)
    const codes = fc.sample(fc.array(fc.nat(0xffff), { minLength: 200, maxLength: 200 }), { seed: 1, numRuns: 20 })
    const lowest = Array.from({ length: 256 }, (_, code) => code)
    const outputs = [lowest, [0xfffe, 0xffff, 0xd800], ...codes].map((units) => String.fromCharCode(...units))
    const documents = [HOSTILE, ...outputs].map((output) => {
      const replicas = result.timeline.replicas.map((replica) => ({ ...replica, output }))
      return junitReport({ ...result, unproven: [output], timeline: { ...result.timeline, replicas } })
    })
    const parsed = await page.evaluate((sources) => {
      return sources.map((source) => {
        const xml = new DOMParser().parseFromString(source, 'application/xml')
        const text = (selector) => xml.querySelector(selector)?.textContent
        return { error: text('parsererror'), output: text('testsuite > system-out') }
      })
    }, documents)
    expect(parsed.filter(({ error }) => error)).toEqual([])
    expect(parsed[0].output).toContain(HOSTILE)
  })
})
