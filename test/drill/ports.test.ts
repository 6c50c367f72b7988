import { once } from 'node:events'
import { createServer } from 'node:net'
import { expect, test, vi } from 'vitest'

/** As another drill on the same machine would have it. */
function freshModule() {
  vi.resetModules()
  return import('../../src/drill/replicas/ports.js')
}

test('drills that run side by side never give out the same port, nor its neighbour, nor one that the kernel hands out', async () => {
  const ports = []
  for (let drills = 0; drills < 3; drills++) {
    const { unusedPort } = await freshModule()
    for (let replicas = 0; replicas < 100; replicas++) ports.push(await unusedPort())
  }
  expect(new Set(ports.flatMap((port) => [port, port + 1])).size).toBe(ports.length * 2)
  expect(Math.max(...ports)).toBeLessThan(32_768)
})

test('a port that something listens on is passed over', async ({ onTestFinished }) => {
  const { unusedPort } = await freshModule()
  const first = await unusedPort()
  const taken = first + (first % 200 === 4 ? 4 : -4)
  const server = createServer().listen(taken, '127.0.0.1')
  onTestFinished(() => void server.close())
  await once(server, 'listening')
  for (let replicas = 0; replicas < 50; replicas++) expect(await unusedPort()).not.toBe(taken)
})
