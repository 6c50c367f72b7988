import { join } from 'node:path'
import { describe } from 'vitest'
import { installed } from '../support/programs.js'
import { ROOT } from '../support/service.js'
import { hasBroker, kafkaSuite } from './kafka-suite.js'

const built = installed(join(ROOT, '.tools/confluent'), '.ci/install-confluent')

describe.skipIf(!built || !hasBroker()).concurrent("Confluent's client", () => kafkaSuite('confluent'))
