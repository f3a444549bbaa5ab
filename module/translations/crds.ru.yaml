# Each description of the CRDs, and its Russian. The bundle's crds/doc-ru-* are made from this.

# Every kind
The version of this object's schema.: Версия схемы объекта.
The kind of this object.: Тип объекта.
What the controller found.: Что установил контроллер.
What holds now, and why. Conditions that others add are kept.: Что верно сейчас и почему. Условия, добавленные другими, сохраняются.
What the condition is about.: К чему относится условие.
Unknown means that nothing has reported.: Unknown означает, что данных ни от кого не поступало.
The cause, in CamelCase.: Причина в CamelCase.
The cause and the remedy, for people.: Причина и способ её устранить, для человека.
When status last changed.: Когда status менялся в последний раз.
The metadata.generation that was judged.: Значение metadata.generation, для которого сделан вывод.

# GPUDevice
One physical NVIDIA card. The controller creates it; its spec is the administrator's.: Одна физическая карта NVIDIA. Объект создаёт контроллер, а spec задаёт администратор.
The administrator's decisions. The controller only restores them.: Решения администратора. Контроллер их только восстанавливает.
"Whether pools may use the card. Unset: the approval policy decides.": Могут ли пулы использовать карту. Если не задано, решает политика одобрения.
Marks the card as out of service.: Выводит карту из эксплуатации.
The status.fault.id of one fault that has been dealt with.: Значение status.fault.id одной устранённой неисправности.
The node that holds the card.: Узел, в котором установлена карта.
Whether the node is managed.: Управляет ли модуль этим узлом.
spec.approved, or else the policy's answer.: Значение spec.approved, а если его нет — ответ политики.
The first that applies of Faulted, Cordoned, InUse, Assigned, Ready, Discovered.: Первое подходящее из состояний Faulted, Cordoned, InUse, Assigned, Ready, Discovered.
The pools that the card is in.: Пулы, в которые входит карта.
The pool.: Пул.
The resource that pods request.: Ресурс, который запрашивают поды.
Under DRA, the ResourceClaim that it holds the card through.: При DRA — ResourceClaim, через который он занимает карту.
Under DRA, the profile of the MIG instance that it holds.: При DRA — профиль занятого им экземпляра MIG.
What NVIDIA's DRA driver last published of the card.: Устройства этой карты, которые DRA-драйвер NVIDIA опубликовал последними.
Its name in the node's ResourceSlices.: Имя устройства в ResourceSlice узла.
"The profile of a MIG instance. Unset: the whole card.": Профиль экземпляра MIG. Если не задано — карта целиком.
How many pods may share a unit.: Сколько подов могут делить одну единицу.
Whether pods can get the card yet.: Могут ли поды уже получить карту.
What the card waits for.: Чего ожидает карта.
"The instances that it takes. Unset: the card.": Экземпляры, которые берёт пул. Если не задано — карта целиком.
How many units of the resource the agent offers here.: Сколько единиц ресурса агент предлагает на этой карте.
The pool's namespaceSelector is not in force, so the agent may not offer it.: namespaceSelector пула ещё не действует, поэтому агент не может предлагать карту.
How many of those pods hold.: Сколько из них занято подами.
The containers that hold the card.: Контейнеры, которые занимают карту.
The pod's namespace.: Пространство имён пода.
The pod's name.: Имя пода.
The container that was given the card.: Контейнер, которому выдана карта.
"Its part of the card, such as 1/4. Unset: the whole card.": "Его доля карты, например 1/4. Если не задано: вся карта."
The resource that it asked for.: Ресурс, который он запросил.
Why the card is Faulted.: Почему карта в состоянии Faulted.
Names this one occurrence.: Идентификатор именно этого случая.
The kind of fault, in CamelCase.: Вид неисправности в CamelCase.
What the agent saw.: Что обнаружил агент.
When the controller first saw it.: Когда контроллер впервые увидел неисправность.

# A card's hardware
What is known of the card.: Что известно о карте.
The UUID that the driver gives the card.: UUID, который карте даёт драйвер.
The serial number of the board.: Серийный номер платы.
The product name.: Название модели.
The architecture, such as Hopper.: Архитектура, например Hopper.
The card's memory in MiB.: Объём памяти карты в МиБ.
The CUDA compute capability.: Версия вычислительных возможностей CUDA (compute capability).
The number formats that it computes in.: Числовые форматы, в которых карта ведёт вычисления.
Where and what the card is on the PCI bus.: Адрес и идентификаторы карты на шине PCI.
The address with its domain, as in sysfs.: Адрес вместе с доменом, как в sysfs.
"The vendor id: 10de.": Идентификатор производителя — 10de.
The device id, in four hexadecimal digits.: Идентификатор устройства из четырёх шестнадцатеричных цифр.
0300 (VGA) or 0302 (3D controller).: 0300 (VGA) или 0302 (3D-контроллер).
The NUMA node that the card is attached to.: Узел NUMA, к которому подключена карта.
"The bound kernel driver: nvidia, vfio-pci, ...": Привязанный драйвер ядра, например nvidia или vfio-pci.
The SR-IOV virtual functions that are enabled.: Включённые виртуальные функции SR-IOV.
Multi-Instance GPU support and use.: Поддержка и использование Multi-Instance GPU.
Whether the card can be partitioned.: Можно ли разделить карту на экземпляры.
Whether MIG mode is on.: Включён ли режим MIG.
The profiles that the card supports. Without the agent, only those in use.: Профили, которые поддерживает карта. Без агента — только используемые.
The instances that exist now.: Экземпляры, которые существуют сейчас.
The instance's profile, such as 1g.10gb.: Профиль экземпляра, например 1g.10gb.
The instance's UUID.: UUID экземпляра.

# GPUNodeState
The GPU inventory of the Node of the same name. The controller writes all of it.: Учёт GPU одноимённого узла. Объект целиком заполняет контроллер.
The driver, as last reported.: Драйвер по последним полученным данным.
The NVIDIA driver's version.: Версия драйвера NVIDIA.
The newest CUDA version that it supports.: Самая новая версия CUDA, которую он поддерживает.
How many cards are in each state.: Сколько карт в каждом состоянии.
All GPUDevices of the node. Missing cards do not count.: Все GPUDevice узла. Пропавшие карты не учитываются.
Cards in the state Discovered.: Карты в состоянии Discovered.
Cards in the state Ready.: Карты в состоянии Ready.
Cards in the state Assigned.: Карты в состоянии Assigned.
Cards in the state InUse.: Карты в состоянии InUse.
Cards in the state Cordoned.: Карты в состоянии Cordoned.
Cards in the state Faulted.: Карты в состоянии Faulted.
The best source that has listed the cards.: Лучший из источников, перечисливших карты.
The cards that are present. A deleted or edited GPUDevice is restored from here.: Карты, которые есть на узле. Отсюда восстанавливается удалённый или изменённый GPUDevice.
The name of the card's GPUDevice.: Имя GPUDevice этой карты.
What was last measured.: Результаты последнего измерения.
Cards that are gone, until they return, are replaced or are forgotten.: Пропавшие карты, пока они не вернутся, не будут заменены или забыты.
The containers that held it then.: Контейнеры, которые тогда её занимали.
When the card was found to be gone.: Когда обнаружилось, что карта пропала.
A copy of the decisions about cards, for those that have any.: Копия решений по тем картам, по которым они приняты.
The card that the decisions are about.: Карта, к которой относятся решения.
For a card with no UUID, its entry in knownDevices or missingDevices.: Для карты без UUID — её запись в knownDevices или missingDevices.
The spec of the card's GPUDevice.: Поле spec объекта GPUDevice этой карты.
The labels that others gave it.: Лейблы, которые ему назначили другие.
When another card took its place; inventory.retention starts here.: Когда её место заняла другая карта. С этого момента отсчитывается inventory.retention.
The Node object that knownDevices belongs to.: Объект Node, к которому относится knownDevices.
When the Node was found deleted; inventory.retention starts here.: Когда обнаружилось, что объект Node удалён. С этого момента отсчитывается inventory.retention.

# GPUPool
Approved cards, or their MIG instances, that pods request by one resource name.: Одобренные карты или их экземпляры MIG, которые поды запрашивают по одному имени ресурса.
Which cards the pool takes, and how it offers them.: Какие карты берёт пул и как он их предлагает.
The cards, by the labels of their GPUDevices. {} selects all.: Карты по лейблам их GPUDevice. Значение {} выбирает все.
Labels that must have exactly these values.: Лейблы, которые должны иметь именно эти значения.
Tests that must all pass.: Условия, которые должны выполняться все.
The label to test.: Проверяемый лейбл.
How to test it.: Способ проверки.
The values for In and NotIn.: Значения для In и NotIn.
Only cards on Nodes with these labels.: Только карты на узлах с этими лейблами.
Of the pools that match a card, the highest gets it; then the oldest.: Карту получает подходящий пул с наибольшим приоритетом, а при равенстве — самый старый.
"What pods request: gpu.deckhouse.io/<name>, which is the default, or nvidia.com/gpu. Immutable.": Что запрашивают поды — gpu.deckhouse.io/<name> (по умолчанию) или nvidia.com/gpu. Изменить нельзя.
"Offer the MIG instances of this profile. Unset: whole cards. Immutable.": Предлагать экземпляры MIG этого профиля. Если не задано — карты целиком. Изменить нельзя.
How many containers may share a card or an instance, by time slicing. Immutable.: Сколько контейнеров могут делить карту или экземпляр по времени. Изменить нельзя.
Only cards that are known to have at least this much memory, in MiB.: Только карты, у которых заведомо не меньше памяти, чем указано (в МиБ).
Only cards that are known to have at least this compute capability, such as "8.0".: Только карты, у которых compute capability заведомо не ниже указанной, например "8.0".
"The namespaces whose pods may request the pool. Unset: every namespace.": Пространства имён, поды которых могут запрашивать пул. Если не задано — все.
What pods request.: Что запрашивают поды.
In units of the resource.: В единицах ресурса.
The slices of members that are not unhealthy or cordoned.: Доли участников пула, кроме неисправных и выведенных из эксплуатации.
Those that pods hold through this pool.: Доли, которые поды занимают через этот пул.
Those that are on offer and free.: Доли, которые предлагаются и свободны.

# Repair
Why the card is cordoned.: Почему карта выведена из работы.
The status.fault.id of one fault to repair, in any mode.: status.fault.id одной неисправности, которую нужно устранить в любом режиме.
"What fixes it: Reset, Reboot, Inspect or Replace.": "Что её устраняет: Reset, Reboot, Inspect или Replace."
How many resets the agent has begun for this fault.: Сколько сбросов агент начал из-за этой неисправности.
How the last reset stands, or why none can begin.: Состояние последнего сброса или причина, по которой сброс нельзя начать.
What the agent says of that.: Пояснение агента.
The repair of that fault.: Устранение этой неисправности.
How far the repair has come.: Текущий шаг ремонта.
The fault that is being repaired.: Неисправность, которая устраняется.
When this step began.: Когда начался этот шаг.
What the step does, or what it waits for.: Что делает этот шаг или чего он ждёт.
How many resets have been asked for.: Сколько сбросов запрошено.
When a step that missed its deadline is tried again.: Когда будет повторён шаг, не уложившийся в срок.
Whether the budget has admitted it.: Допущен ли ремонт в рамках лимита.
The Node's boot id when a reboot was found necessary.: Идентификатор загрузки узла на момент, когда потребовалась перезагрузка.
Whether that reboot is handed to kured or its like.: Поручена ли эта перезагрузка kured или подобному средству.

# History
What has happened to one card. Its name is the card's UUID in lower case.: История одной карты. Имя объекта — UUID карты в нижнем регистре.
The newest 100, the oldest of them first.: Последние 100 записей, от старых к новым.
When it happened.: Когда это произошло.
The node that held the card.: Узел, в котором была карта.
What happened.: Что произошло.
The kind of fault, or the step of a repair.: Вид неисправности или шаг ремонта.
The details.: Подробности.
The fault that the entry is about.: Неисправность, к которой относится запись.
Which reset of that fault it is about.: Номер сброса при этой неисправности.
Whether the card was gone from its PCI bus.: Отсутствовала ли карта на шине PCI.
The fault that the card had.: Неисправность, которая была у карты.
The fault, step and attempt of its repair.: Неисправность, шаг и попытка её ремонта.
Whether the card was cordoned.: Была ли карта выведена из работы.
The node that had the card last.: Узел, в котором карта была в последний раз.
What each node last showed. A difference makes an entry.: Что каждый узел показывал в последний раз. Каждое отличие даёт запись.

# Manifests and backups
"For a manifest: the decisions apply only to this card.": "Для манифеста: решения действуют только для этой карты."
The field manager, or kubectl's annotation for a client-side apply.: Менеджер полей или аннотация kubectl, если манифест применяет клиент.
What it applies, such as spec.cordoned.: Какие поля он применяет, например spec.cordoned.
Who applies these decisions from a manifest.: Кто применяет эти решения из манифеста.
When its Node registered again; inventory.retention starts here.: Когда её Node зарегистрировался заново; отсюда отсчитывается inventory.retention.
Since when a new Node lacks the card; inventory.retention starts here.: С какого момента карты нет на новом Node; отсюда отсчитывается inventory.retention.
Since when no GPUDevice has the name; inventory.retention starts here.: С какого момента нет GPUDevice с этим именем; отсюда отсчитывается inventory.retention.
The name of a GPUDevice that a manifest applies to.: Имя GPUDevice, к которому применяется манифест.
"The card that had it. Unset: one with no UUID.": "Карта, которой оно принадлежало. Не задано: карта без UUID."
Names that pass to no other card, because a manifest has decisions for them.: Имена, которые не переходят к другой карте, потому что для них есть решения в манифесте.
A node's decisions, for backup tools. The controller writes it, and reads a restored one.: Решения по картам узла для средств резервного копирования. Контроллер ведёт этот объект и читает восстановленный.
What a restore needs of the node's GPUNodeState.: Часть GPUNodeState узла, нужная для восстановления.
The node that the decisions belong to.: Узел, к которому относятся решения.
The cards that are present and have no UUID.: Имеющиеся карты без UUID.
The object's own UID. A restored copy lacks it.: Собственный UID объекта. В восстановленной копии его нет.

# MIG layouts
"The MIG instances that the card is to have. []: MIG off. Unset: a pool decides.": Экземпляры MIG, которые должны быть на карте. Значение [] выключает MIG. Если не задано, решает пул.
"The MIG instances for matching, approved cards that have no layout. []: MIG off.": Экземпляры MIG для подходящих одобренных карт, у которых нет своей разметки. Значение [] выключает MIG.
"The layout that the agent is to keep: the spec's, or a pool's.": Разметка, которую должен поддерживать агент, — из spec или из пула.
The profile, such as 1g.10gb.: Профиль, например 1g.10gb.
How many instances of it.: Число экземпляров этого профиля.
The first of its memory slices.: Первый из занимаемых срезов памяти.
Each profile, and the memory slices where it can be, as start:size.: Каждый профиль и срезы памяти, где он может находиться, в виде start:size.
