import { setTimeout as sleep } from 'node:timers/promises'
import { Controller, Get, Module } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { createLifecycle } from 'lameduck'
import { nestApp } from 'lameduck/nest'

class Greeter {
  hello() {
    return sleep(50, 'hello\n')
  }
  onApplicationShutdown(signal) {
    console.log(`closing the database after ${signal}`)
  }
}
class AppModule {}

// Plain JavaScript has no decorator syntax, so these are calls.
Reflect.decorate([Get()], Greeter.prototype, 'hello', Object.getOwnPropertyDescriptor(Greeter.prototype, 'hello'))
Controller()(Greeter)
Module({ controllers: [Greeter] })(AppModule)

const life = createLifecycle()
const app = await NestFactory.create(AppModule)
life.add(nestApp(app))
await app.listen(process.env.PORT ?? 3000)
await life.start()
