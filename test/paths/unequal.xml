<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x1" complete_cpuset="0x1" allowed_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" allowed_nodeset="0x1">
    <info name="Description" value="Host A of test/paths, as if a0 were a management port beside a fast a1"/>
    <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
    <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
    <object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0200 [8086:1521] [0000:0000] 00" pci_link_speed="0.25">
      <object type="OSDev" name="a0" osdev_type="2"/>
    </object>
    <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0200 [8086:1592] [0000:0000] 00" pci_link_speed="16">
      <object type="OSDev" name="a1" osdev_type="2"/>
    </object>
  </object>
</topology>
