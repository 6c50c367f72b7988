import 'reflect-metadata'
import { createRequire } from 'node:module'
import { BullModule, Processor, WorkerHost } from '@nestjs/bullmq'
import { Module } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { Transport } from '@nestjs/microservices'
import { ScheduleModule, SchedulerRegistry } from '@nestjs/schedule'
import { WebSocketGateway } from '@nestjs/websockets'
import { createLifecycle } from 'lameduck'
import { nestApp } from 'lameduck/nest'
import { expect, test } from 'vitest'
import { runSource } from '../support/service.js'

const { CronJob } = createRequire(createRequire(import.meta.url).resolve('@nestjs/schedule'))('cron')

class Chat {}
WebSocketGateway()(Chat)
class Root {}
Module({ imports: [ScheduleModule.forRoot()], providers: [Chat] })(Root)

const create = () => NestFactory.create(Root, { logger: false, abortOnError: false })
const add = (app) => createLifecycle({ signals: false, logger: false }).add(nestApp(app))
const refusal = (library) =>
  new RegExp(`nestApp cannot work with ${library} \\d+\\.\\d+\\.\\d+: .* It needs ${library} `)

/** Takes a field or a method away, as a release that renamed it would. */
function rename(t, target, name) {
  let owner = target
  while (!Object.hasOwn(owner, name)) owner = Object.getPrototypeOf(owner)
  const descriptor = Object.getOwnPropertyDescriptor(owner, name)
  delete owner[name]
  t.onTestFinished(() => void Object.defineProperty(owner, name, descriptor))
}

test.for([
  ['container', '@nestjs/core'],
  ['listenToShutdownSignals', '@nestjs/core'],
  ['unsubscribeFromProcessSignals', '@nestjs/core'],
  ['callInitHook', '@nestjs/core'],
  ['callDestroyHook', '@nestjs/core'],
  ['callShutdownHook', '@nestjs/core'],
  ['socketModule', '@nestjs/websockets'],
])('an app without %s is refused', async ([name, library], t) => {
  const app = await create()
  rename(t, app, name)
  expect(() => add(app)).toThrow(refusal(library))
})

// On Nest 11, this order of imports leaves the app's socketModule undefined.
test('an app with a gateway is accepted when @nestjs/microservices is loaded before @nestjs/core', async (t) => {
  const source = `
    import '@nestjs/microservices'
    import { Module } from '@nestjs/common'
    import { NestFactory } from '@nestjs/core'
    import { WebSocketGateway } from '@nestjs/websockets'
    import { createLifecycle } from 'lameduck'
    import { nestApp } from 'lameduck/nest'

    class Chat {}
    WebSocketGateway()(Chat)
    class Root {}
    Module({ providers: [Chat] })(Root)
    const app = await NestFactory.create(Root, { logger: false })
    const life = createLifecycle({ drainDelay: 0 })
    life.add(nestApp(app))
    await app.listen(0, '127.0.0.1')
    await life.start()`
  const service = runSource(t, source)
  await service.ready()
  service.child.kill('SIGTERM')
  expect(await service.exited).toEqual({ code: 0, signal: null })
})

test.for([
  ['TCP', 'server'],
  ['TCP', 'getHandlers'],
  ['RMQ', 'channel'],
  ['RMQ', 'noAck'],
  ['RMQ', 'setupChannel'],
  ['RMQ', 'handleMessage'],
])('a %s transport without %s is refused', async ([transport, name], t) => {
  const app = await create()
  await app.init()
  t.onTestFinished(() => app.close())
  const microservice = app.connectMicroservice({ transport: Transport[transport], options: {} })
  rename(t, microservice.serverInstance ?? microservice.server, name)
  expect(() => add(app)).toThrow(refusal('@nestjs/microservices'))
})

test('a BullExplorer without registerWorkers is refused', async (t) => {
  class Mailer extends WorkerHost {}
  Processor('mail')(Mailer)
  class Jobs {}
  // With no queue registered, nothing connects to Redis.
  Module({ imports: [BullModule.registerQueue()], providers: [Mailer] })(Jobs)
  const app = await NestFactory.create(Jobs, { logger: false, abortOnError: false })
  const wrappers = [...app.container.getModules().values()].flatMap(({ providers }) => [...providers.values()])
  rename(t, wrappers.find(({ name }) => name === 'BullExplorer').instance, 'registerWorkers')
  expect(() => add(app)).toThrow(refusal('@nestjs/bullmq'))
})

test('a cron job that hides its callbacks is refused', async (t) => {
  const app = await create()
  const job = new CronJob('0 0 1 1 *', () => {})
  app.get(SchedulerRegistry).addCronJob('yearly', job)
  rename(t, job, '_callbacks')
  expect(() => add(app)).toThrow(refusal('@nestjs/schedule'))
})

test('a timer that hides its callback is refused', async (t) => {
  const app = await create()
  const timer = setTimeout(() => {})
  clearTimeout(timer)
  app.get(SchedulerRegistry).addTimeout('soon', timer)
  rename(t, timer, '_onTimeout')
  expect(() => add(app)).toThrow(`cannot work with Node ${process.versions.node}`)
})
